package drift

import (
	"fmt"
	"hash/maphash"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Edition changes with anything of an object but its status. Zero stands for an object that has not been seen.
type Edition uint64

// EditionGone is the edition of any object that is not there.
const EditionGone Edition = 1

var seed = maphash.MakeSeed()

// EditionOf returns the edition of a live object.
func EditionOf(live *unstructured.Unstructured) Edition {
	// A kind with no generation has no status that changes often.
	version := live.GetResourceVersion()
	if generation := live.GetGeneration(); generation > 0 {
		version = fmt.Sprint(generation, live.GetLabels(), live.GetAnnotations(), live.GetFinalizers())
	}
	hash := maphash.String(seed, string(live.GetUID())+version)
	return Edition(hash | 2) // The bit keeps it apart from zero and from EditionGone.
}

// Fingerprint is enough of a live object to tell, without reading it again, that it has not drifted.
type Fingerprint struct {
	Edition Edition
	// applied has a hash for each of Towline's managers, of its name and its fields.
	applied []uint64
}

// FingerprintOf returns the fingerprint of a live object.
func FingerprintOf(live *unstructured.Unstructured) Fingerprint {
	f := Fingerprint{Edition: EditionOf(live)}
	for _, c := range claimsOf(live) {
		if c.isTowline() && c.isApply() {
			f.applied = append(f.applied, hashFields(c.manager, c.fields()))
		}
	}
	return f
}

// StillOwns reports whether a manager owns exactly these fields of the object.
func (f Fingerprint) StillOwns(manager string, fields []byte) bool {
	return len(fields) == 0 || slices.Contains(f.applied, hashFields(manager, fields))
}

func hashFields(manager string, fields []byte) uint64 {
	return maphash.String(seed, manager+" "+string(fields))
}
