package pullplan

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/towline-io/towline/internal/manifest"
)

const dockerHub = "docker.io"

var referencePattern = regexp.MustCompile(`^\w[\w.:/@-]*$`)

// looksLikeReference tells an image from a pattern such as "*:latest", and from a variable.
func looksLikeReference(image string) bool { return referencePattern.MatchString(image) }

// splitReference returns the parts of an image's reference. The tag and the digest may be empty.
func splitReference(image string) (repository, tag, digest string) {
	repository, digest, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(repository, ":"); colon > strings.LastIndex(repository, "/") {
		return repository[:colon], repository[colon+1:], digest
	}
	return repository, "", digest
}

// fullName returns the one name that all spellings of a reference have: "docker.io/library/nginx:latest" for "nginx".
func fullName(image string) string {
	repository, tag, digest := splitReference(image)
	host, path, hasSlash := strings.Cut(repository, "/")
	if !hasSlash || host != "localhost" && !strings.ContainsAny(host, ".:") {
		host, path = dockerHub, repository
	}
	if host == dockerHub && !strings.Contains(path, "/") {
		path = "library/" + path
	}
	switch {
	case digest != "":
		return host + "/" + path + "@" + digest
	case tag == "":
		return host + "/" + path + ":latest"
	}
	return host + "/" + path + ":" + tag
}

// isAlwaysPulled reports whether an image has the pull policy Always, which is the default for the tag "latest".
func isAlwaysPulled(image manifest.PodImage) bool {
	if image.PullPolicy != "" {
		return image.PullPolicy == string(corev1.PullAlways)
	}
	_, tag, digest := splitReference(image.Image)
	return tag == "latest" || tag == "" && digest == ""
}
