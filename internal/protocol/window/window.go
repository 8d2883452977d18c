// Package window says when a time of day on some days of the week is, on a wall clock. On the night
// that clocks go forward, the part of a window in the hour that is skipped is skipped too. On the
// night that they go back, the part in the hour that is repeated comes twice.
package window

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const minutesPerDay = 24 * 60

// Window is a window that has been checked.
type Window struct {
	// opensOn is by [time.Weekday].
	opensOn [7]bool
	// from and to are minutes after midnight.
	from, to int
}

// FieldError says which field of a window is wrong.
type FieldError struct {
	Field string
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }

// Parse checks a window. Its error is a [*FieldError].
func Parse(spec *towlinev1.Window) (w Window, err error) {
	if w.from, err = minutes(spec.GetFrom(), minutesPerDay-1); err != nil {
		return w, &FieldError{"from", err}
	}
	if w.to, err = minutes(spec.GetTo(), minutesPerDay); err != nil {
		return w, &FieldError{"to", err}
	}
	if w.from == w.to {
		return w, &FieldError{"to", errors.New(`the window has no length; for a whole day, write "00:00" to "24:00"`)}
	}
	for day := range w.opensOn {
		w.opensOn[day] = len(spec.GetDays()) == 0
	}
	for _, day := range spec.GetDays() {
		if day < towlinev1.Weekday_WEEKDAY_MONDAY || day > towlinev1.Weekday_WEEKDAY_SUNDAY {
			return w, &FieldError{"days", fmt.Errorf("%d is no day of the week", day)}
		}
		w.opensOn[day%7] = true
	}
	return w, nil
}

var clockTime = regexp.MustCompile(`^(\d?\d):([0-5]\d)$`)

func minutes(text string, most int) (int, error) {
	if match := clockTime.FindStringSubmatch(text); match != nil {
		hours, _ := strconv.Atoi(match[1])
		rest, _ := strconv.Atoi(match[2])
		if 60*hours+rest <= most {
			return 60*hours + rest, nil
		}
	}
	return 0, fmt.Errorf(`%.20q is not a time of day such as "01:30"`, text)
}

// Open reports whether the window is open at a time, in that time's location.
func (w Window) Open(at time.Time) bool {
	minute, today := 60*at.Hour()+at.Minute(), at.Weekday()
	if w.from < w.to {
		return w.opensOn[today] && w.from <= minute && minute < w.to
	}
	return w.opensOn[today] && w.from <= minute || w.opensOn[(today+6)%7] && minute < w.to
}

// Next returns the first time from at on at which the window is open.
func (w Window) Next(at time.Time) time.Time { return Schedule{w}.Next(at) }
