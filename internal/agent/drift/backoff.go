package drift

import "time"

const (
	// freeRepairs is how often in a row an object is repaired at once. After that each wait is twice
	// the one before, from a second up to maxRepairWait.
	freeRepairs   = 10
	maxRepairWait = 5 * time.Minute
	// resetAfter is how long past its wait an object must be left alone for the count to start again.
	// Half of it allows for the applier's retry, which may come 30 seconds late.
	resetAfter = time.Minute
)

// Backoff paces the repairs of one object, so that the agent does not fight another writer at full speed.
type Backoff struct {
	repairs int
	// next is when the next repair may be made.
	next time.Time
}

// Allows reports whether a repair may be made now.
func (b Backoff) Allows(now time.Time) bool { return !now.Before(b.next) }

// Slowed reports whether there have been so many repairs in a row that each has to wait.
func (b Backoff) Slowed() bool { return b.repairs >= freeRepairs }

// After returns the backoff as it is after one more repair.
func (b Backoff) After(now time.Time) Backoff {
	if now.Sub(b.next) > resetAfter {
		b.repairs = 0
	}
	b.repairs++
	b.next = now
	if b.Slowed() {
		doublings := min(b.repairs-freeRepairs, 10)
		b.next = now.Add(min(time.Second<<doublings, maxRepairWait))
	}
	return b
}
