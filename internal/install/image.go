package install

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// An AgentImage is an object of a distribution that no cluster ever has. Each agent takes it to mean the
// image of its own Deployment or DaemonSet.
const (
	AgentImageAPIVersion = "towline.io/v1"
	AgentImageKind       = "AgentImage"
)

// UpgradesLabel marks the distribution of `towline upgrade agents`. On a cluster, "off" keeps that away.
const UpgradesLabel = "towline.io/agent-upgrades"

// ImageSpec is the spec of an AgentImage. With neither field, it is the image that the agent was installed with.
type ImageSpec struct {
	// Image is a whole reference.
	Image string `json:"image,omitempty"`
	// Tag is a tag, a digest after "@", or both. Each cluster keeps its own registry and repository.
	Tag string `json:"tag,omitempty"`
}

var (
	imageReference = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,511}$`)
	imageTag       = regexp.MustCompile(`^(\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?$`)
)

// CheckImage refuses what cannot be the reference of an image.
func CheckImage(image string) error {
	if !imageReference.MatchString(image) {
		return fmt.Errorf("%.100q is not an image reference; write it as in registry.example.com/towline-agent:v1", image)
	}
	return nil
}

// Check refuses a spec that is malformed.
func (s ImageSpec) Check() error {
	switch {
	case s.Image != "" && s.Tag != "":
		return errors.New("give an image or a tag, not both")
	case s.Image != "":
		return CheckImage(s.Image)
	case !imageTag.MatchString(s.Tag):
		return fmt.Errorf("%.100q is not a tag; write it as in v1.2.0, or v1.2.0@sha256:DIGEST", s.Tag)
	}
	return nil
}

// ImagePast is the images that an agent has and has had. Tagged is what its last tag came to, if it has had one.
type ImagePast struct{ Installed, Tagged, Running string }

// Resolve returns the image for an agent. A new tag goes with the repository that it runs from. The
// last tag means what it meant before, as in a rollback from another repository.
func (s ImageSpec) Resolve(past ImagePast) string {
	if s.Tag == "" {
		return cmp.Or(s.Image, past.Installed)
	}
	if s.retag(past.Tagged) == past.Tagged {
		return past.Tagged
	}
	return s.retag(past.Running)
}

func (s ImageSpec) retag(image string) string {
	repository, _, _ := strings.Cut(image, "@")
	if colon := strings.LastIndexByte(repository, ':'); colon > strings.LastIndexByte(repository, '/') { // Otherwise it is a port.
		repository = repository[:colon]
	}
	if strings.HasPrefix(s.Tag, "@") {
		return repository + s.Tag
	}
	return repository + ":" + s.Tag
}
