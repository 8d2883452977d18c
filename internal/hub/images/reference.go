package images

import (
	"slices"
	"strings"
)

const dockerHub = "docker.io"

var dockerHubAliases = []string{dockerHub, "index.docker.io", "registry-1.docker.io"}

// reference is an image's reference in parts. Any text is one, since a search is often only a piece of a reference.
// That is why no library parses it.
type reference struct {
	// name has the registry, as a container runtime would fill it in.
	name string
	// tag starts with ":" and digest with "@". Either may be empty.
	tag, digest string
}

func parseReference(text string) (r reference) {
	if at := strings.Index(text, "@"); at >= 0 {
		text, r.digest = text[:at], text[at:]
	}
	if colon := strings.LastIndex(text, ":"); colon > strings.LastIndex(text, "/") {
		text, r.tag = text[:colon], text[colon:]
	}
	registry, path, hasPath := strings.Cut(text, "/")
	isHost := strings.ContainsAny(registry, ".:") || registry == "localhost"
	if !hasPath || !isHost {
		registry, path = dockerHub, text
	}
	if slices.Contains(dockerHubAliases, registry) {
		registry = dockerHub
		if !strings.Contains(path, "/") {
			path = "library/" + path
		}
	}
	r.name = registry + "/" + path
	return r
}

func (r reference) String() string { return r.name + r.tag + r.digest }

// fullName returns the reference that a container runtime pulls for an image.
func fullName(image string) string {
	r := parseReference(image)
	if r.tag == "" && r.digest == "" {
		r.tag = ":latest"
	}
	return r.String()
}

// repository returns the last part of the name, which an image keeps in a mirror.
func (r reference) repository() string { return r.name[strings.LastIndex(r.name, "/")+1:] }

// search is what a user looks for.
type search struct {
	// pieces has the texts that it comes to. An image with any of them matches.
	pieces []string
	sought reference
}

// newSearch returns the search for some text. With no text it matches all.
func newSearch(text string) search {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "" {
		return search{}
	}
	r := parseReference(text)
	if r.digest == "" {
		return search{[]string{text, r.String()}, r}
	}
	// A digest names the same image in any repository. Manifests that name it by its tag alone may run it too.
	pieces := []string{r.digest}
	if r.tag != "" {
		pieces = append(pieces, strings.TrimSuffix(text, r.digest), r.name+r.tag)
	}
	return search{pieces, r}
}

func (s search) matchesAll() bool { return len(s.pieces) == 0 }

func (s search) matches(image string) bool {
	if s.matchesAll() {
		return true
	}
	written := strings.ToLower(image)
	full := fullName(written)
	return slices.ContainsFunc(s.pieces, func(piece string) bool {
		return strings.Contains(written, piece) || strings.Contains(full, piece)
	})
}

// doubt returns why the objects of a use that does not match may run the version that is sought all the same, if they may.
func (s search) doubt(u use) string {
	has := parseReference(strings.ToLower(u.image))
	hasTag := has.tag != "" || has.digest == ""
	sameKindOfVersion := s.sought.tag != "" && hasTag || s.sought.digest != "" && has.digest != ""
	switch {
	case has.repository() != s.sought.repository() || s.sought.tag == "" && s.sought.digest == "":
		return ""
	case u.keepsOldPods != "":
		return u.keepsOldPods + " does not replace its pods by itself, so they may run another version than " + u.image
	case sameKindOfVersion:
		return ""
	case hasTag:
		return "the image " + u.image + " has no digest, and may be the one that you look for"
	}
	return "the image " + u.image + " has no tag, and may be the one that you look for"
}
