package drift

import (
	"fmt"
	"hash/maphash"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Checksum changes with anything of an object but its status. Zero stands for an object that has not been seen.
type Checksum uint64

// ChecksumGone is the checksum of any object that is not there.
const ChecksumGone Checksum = 1

var seed = maphash.MakeSeed()

// ChecksumOf returns the checksum of a live object.
func ChecksumOf(live *unstructured.Unstructured) Checksum {
	// A kind with no generation has no status that changes often.
	version := live.GetResourceVersion()
	if generation := live.GetGeneration(); generation > 0 {
		version = fmt.Sprint(generation, live.GetLabels(), live.GetAnnotations(), live.GetFinalizers())
	}
	hash := maphash.String(seed, string(live.GetUID())+version)
	return Checksum(hash | 2) // The bit keeps it apart from zero and from ChecksumGone.
}

// Fingerprint is enough of a live object to tell, without reading it again, that it has not drifted.
type Fingerprint struct {
	Checksum Checksum
	// applied has a hash for each of Towline's managers, of its name and its fields.
	applied []uint64
}

// FingerprintOf returns the fingerprint of a live object.
func FingerprintOf(live *unstructured.Unstructured) Fingerprint {
	f := Fingerprint{Checksum: ChecksumOf(live)}
	managed := managedSetsOf(live)
	if slices.ContainsFunc(managed, managedSet.hasStringData) {
		return f // To own a field then says nothing of its value.
	}
	for _, c := range managed {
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
