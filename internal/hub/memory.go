package hub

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

// paceCollector keeps to that until ctx ends, unless the environment has settings for the collector.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for percent, tick := 100, time.NewTicker(time.Second); ; {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		metrics.Read(live)
		if next := min(100, max(minGCPercent, int(100*minGarbage/(live[0].Value.Uint64()+1)))); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}
