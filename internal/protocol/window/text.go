package window

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Example is a window as users write it.
const Example = "Mon-Sat 23:00-05:00"

const (
	daysPerWeek = 7
	// maxText is far more than the longest window needs, which lists each day by its full name.
	maxText = 200
	// minRange is the fewest days in a row that are printed as a range.
	minRange = 3
)

// dashes are what word processors and web pages make of a hyphen.
var dashes = strings.NewReplacer("\u2010", "-", "\u2011", "-", "\u2012", "-", "\u2013", "-", "\u2014", "-", "\u2212", "-")

// ParseText reads a window such as "Mon-Sat 23:00-05:00", "Sat,Sun 00:00-24:00" or "01:00-05:00".
// The result is valid, and in the form that [Normalize] gives. The error gives an example, and wraps the cause.
func ParseText(text string) (*towlinev1.Window, error) {
	spec, err := parseText(text)
	if err != nil {
		return nil, fmt.Errorf("%.60q is not a window such as %q: %w", text, Example, err)
	}
	return spec, nil
}

// daysAndTimes splits a window at its first digit.
var daysAndTimes = regexp.MustCompile(`^(\D*)(\d[^-]*)-([^-]+)$`)

func parseText(text string) (*towlinev1.Window, error) {
	if len(text) > maxText {
		return nil, errors.New("it is too long")
	}
	text = strings.Join(strings.Fields(dashes.Replace(text)), " ")
	parts := daysAndTimes.FindStringSubmatch(text)
	if parts == nil {
		return nil, errors.New("it must end in one range of times")
	}
	days, err := parseDays(parts[1])
	if err != nil {
		return nil, err
	}
	spec, err := Normalize(&towlinev1.Window{Days: days, From: strings.TrimSpace(parts[2]), To: strings.TrimSpace(parts[3])})
	if wrong, ok := errors.AsType[*FieldError](err); ok {
		return nil, wrong.Err
	}
	return spec, err
}

// parseDays reads a list of days and of ranges, such as "Mon, Wed-Fri".
func parseDays(text string) (days []towlinev1.Weekday, _ error) {
	text = strings.NewReplacer(" - ", "-", " -", "-", "- ", "-", ",", " ").Replace(text)
	for item := range strings.FieldsSeq(text) {
		firstName, lastName, isRange := strings.Cut(item, "-")
		if !isRange {
			lastName = firstName
		}
		first, err := ParseDay(firstName)
		if err != nil {
			return nil, err
		}
		last, err := ParseDay(lastName)
		if err != nil {
			return nil, err
		}
		for day := first; day != last; day = dayAfter(day) {
			days = append(days, day)
		}
		days = append(days, last)
	}
	return days, nil
}

// ParseDay reads the name of a day in any case, whole or cut after its third letter or later.
func ParseDay(text string) (towlinev1.Weekday, error) {
	for day := towlinev1.Weekday_WEEKDAY_MONDAY; day <= towlinev1.Weekday_WEEKDAY_SUNDAY; day++ {
		if len(text) >= len("Mon") && strings.HasPrefix(strings.ToLower(fullName(day)), strings.ToLower(text)) {
			return day, nil
		}
	}
	return towlinev1.Weekday_WEEKDAY_UNSPECIFIED, fmt.Errorf("%.20q is not a day such as Mon or Monday", text)
}

func dayAfter(day towlinev1.Weekday) towlinev1.Weekday { return day%daysPerWeek + 1 }

func fullName(day towlinev1.Weekday) string { return time.Weekday(day % daysPerWeek).String() }

func shortName(day towlinev1.Weekday) string { return fullName(day)[:len("Mon")] }

// Normalize checks a window, and returns it in one form, so that windows which mean the same are equal.
// Its error is a [*FieldError].
func Normalize(spec *towlinev1.Window) (*towlinev1.Window, error) {
	w, err := Parse(spec)
	if err != nil {
		return nil, err
	}
	days := slices.Compact(slices.Sorted(slices.Values(spec.GetDays())))
	if len(days) == daysPerWeek {
		days = nil
	}
	return &towlinev1.Window{Days: days, From: formatTime(w.from), To: formatTime(w.to)}, nil
}

func formatTime(minutes int) string { return fmt.Sprintf("%02d:%02d", minutes/60, minutes%60) }

// Format returns a window as [ParseText] reads it. It is empty for one that is not valid.
func Format(spec *towlinev1.Window) string {
	spec, err := Normalize(spec)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(formatDays(spec.GetDays()) + " " + spec.GetFrom() + "-" + spec.GetTo())
}

// FormatAll returns some windows on one line.
func FormatAll(specs []*towlinev1.Window) string {
	texts := make([]string, len(specs))
	for i, spec := range specs {
		texts[i] = Format(spec)
	}
	return strings.Join(texts, "; ")
}

// formatDays is for fewer than seven days, in order.
func formatDays(days []towlinev1.Weekday) string {
	var items []string
	for _, first := range days {
		if slices.ContainsFunc(days, func(day towlinev1.Weekday) bool { return dayAfter(day) == first }) {
			continue // It is part of a run that starts earlier.
		}
		var run []string
		for day := first; slices.Contains(days, day); day = dayAfter(day) {
			run = append(run, shortName(day))
		}
		if len(run) >= minRange {
			run = []string{run[0] + "-" + run[len(run)-1]}
		}
		items = append(items, run...)
	}
	return strings.Join(items, ",")
}
