package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go lets a heap double between collections. Nearly all of a large hub's is links, which stay, so it
// gets room for minGarbage bytes or minGCPercent of its size, whichever is more, and never more than Go's.
const (
	minGarbage   = 128 << 20
	minGCPercent = 35
)

// PaceGarbageCollector keeps to that until ctx ends, unless the environment has settings for the collector.
func PaceGarbageCollector(ctx context.Context) {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	percent := 100
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		metrics.Read(live)
		forMinGarbage := int(100 * minGarbage / (live[0].Value.Uint64() + 1))
		if next := min(100, max(minGCPercent, forMinGarbage)); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}
