//go:build !linux

package socket

import "time"

func limitUnacknowledged(uintptr, time.Duration) {}
