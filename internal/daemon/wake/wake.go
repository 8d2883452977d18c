// Package wake has the one signal that loops here wait on: "look again".
package wake

// Signal wakes one waiter. Signals that arrive while it is busy fold into one, so a sender never
// blocks and the waiter never misses the last.
type Signal chan struct{}

// New returns a signal that is not yet raised.
func New() Signal { return make(Signal, 1) }

// Raise raises the signal.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
