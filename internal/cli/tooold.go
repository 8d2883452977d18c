package cli

import (
	"iter"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Every released hub refuses a request with a field that it does not know, and says so. Only a call that it lacks needs better words.

// hubTooOld returns the error for a feature that the hub lacks.
func hubTooOld(feature string) error {
	return outcomeRefused.errorf("the hub is too old for %s; upgrade the hub", feature)
}

// explainTooOld rewords the refusal of a hub that lacks a feature's call. It leaves any other error alone.
func explainTooOld(err error, feature string) error {
	if status.Code(err) == codes.Unimplemented {
		return hubTooOld(feature)
	}
	return err
}

// explainTooOldList is explainTooOld for a list.
func explainTooOldList[T any](items iter.Seq2[T, error], feature string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for item, err := range items {
			if !yield(item, explainTooOld(err, feature)) {
				return
			}
		}
	}
}
