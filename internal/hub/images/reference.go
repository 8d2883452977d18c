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

// search is the pieces of text that a user's search comes to. An image with any of them matches.
type search []string

// newSearch returns the search for some text. With no text it is empty, and matches all.
func newSearch(text string) search {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "" {
		return nil
	}
	s := search{text}
	r := parseReference(text)
	if r.digest == "" {
		return append(s, r.String())
	}
	// A digest names the same image in any repository. Manifests that name it by its tag alone may run it too.
	s = append(s, r.digest)
	if r.tag != "" {
		s = append(s, r.name+r.tag)
	}
	return s
}

func (s search) matches(image string) bool {
	if len(s) == 0 {
		return true
	}
	written := strings.ToLower(image)
	full := fullName(written)
	return slices.ContainsFunc(s, func(piece string) bool {
		return strings.Contains(written, piece) || strings.Contains(full, piece)
	})
}
