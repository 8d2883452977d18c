package moment

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

const (
	// Examples has one of each way to write the start or the end of a period.
	Examples = `4h, 3d, 2030-11-29, "2030-11-29 18:00", "2030-11-29 18:00 Europe/Oslo" or 2030-11-29T18:00:00Z`
	// maxText is far more than a time with the longest name of a zone needs.
	maxText = 100
)

var errPeriod = errors.New("write it as in " + Examples)

// ParseStart reads the start of a period: a time, or how long after now. A date stands for the start of that day.
// A time without a zone is in that of now.
func ParseStart(s string, now time.Time) (time.Time, error) {
	t, _, err := parseFuture(s, now)
	return t, err
}

// ParseEnd is [ParseStart] for the end of a period. A date includes its day, so it stands for the midnight after it.
func ParseEnd(s string, now time.Time) (time.Time, error) {
	t, isDate, err := parseFuture(s, now)
	if isDate {
		return startOfDay(t.Year(), t.Month(), t.Day()+1, t.Location()), nil
	}
	return t, err
}

func parseFuture(s string, now time.Time) (_ time.Time, isDate bool, _ error) {
	if len(s) > maxText {
		return time.Time{}, false, errPeriod
	}
	if strings.EqualFold(strings.TrimSpace(s), "now") {
		return now, false, nil
	}
	if ahead, err := ParseDuration(s); err == nil {
		return now.Add(ahead), false, nil
	}
	words := strings.Fields(s)
	zoneName := ""
	if last := len(words) - 1; last > 0 && unicode.IsLetter(rune(words[last][0])) {
		words, zoneName = words[:last], words[last]
	}
	zone, err := zoneOr(zoneName, now.Location())
	if err != nil {
		return time.Time{}, false, err
	}
	written := strings.ToUpper(strings.Join(words, "T"))
	if date, err := time.Parse(time.DateOnly, written); err == nil && date.Year() > 1 {
		return startOfDay(date.Year(), date.Month(), date.Day(), zone), true, nil
	}
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, written, zone); err == nil && t.Year() > 1 {
			return t, false, nil
		}
	}
	return time.Time{}, false, errPeriod
}

// zoneOr returns the zone with a name, or fallback for no name.
func zoneOr(name string, fallback *time.Location) (*time.Location, error) {
	if name == "" {
		return fallback, nil
	}
	// An abbreviation is refused. The database has a few, such as EST, which know nothing of daylight saving.
	if zone, err := time.LoadLocation(name); err == nil && (name == "UTC" || strings.Contains(name, "/")) {
		return zone, nil
	}
	return nil, fmt.Errorf("%q is not a time zone such as Europe/Oslo or UTC; %w", name, errPeriod)
}

// startOfDay returns a day's first moment. That is not midnight where the clocks go forward at midnight.
func startOfDay(year int, month time.Month, dayOfMonth int, zone *time.Location) time.Time {
	start := time.Date(year, month, dayOfMonth, 0, 0, 0, 0, zone)
	noon := time.Date(year, month, dayOfMonth, 12, 0, 0, 0, zone)
	if start.Day() != noon.Day() {
		_, start = start.ZoneBounds()
	}
	return start
}

// Format returns a time in its own zone, as in "Fri 2030-11-29 18:00 CET".
func Format(t time.Time) string { return t.Format("Mon 2006-01-02 15:04 MST") }
