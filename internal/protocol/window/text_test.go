package window

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestTextIsReadAndPrinted(t *testing.T) {
	for text, want := range map[string]string{
		"Mon-Sat 23:00-05:00":                "Mon-Sat 23:00-05:00",
		"sat-MON 1:00-5:30":                  "Sat-Mon 01:00-05:30",
		"01:00-05:00":                        "01:00-05:00",
		"Mon-Sun 00:00-24:00":                "00:00-24:00",
		"Sunday, Saturday 02:00-03:00":       "Sat,Sun 02:00-03:00",
		"Mon,Wed-Fri,thurs 02:00-03:00":      "Mon,Wed-Fri 02:00-03:00",
		"Tue-Tue 02:00-03:00":                "Tue 02:00-03:00",
		" Mon – Fri\u00a022:00 – 04:00 ":     "Mon-Fri 22:00-04:00",
		"Monday–Wednesday Fri 22:00—04:00\n": "Mon-Wed,Fri 22:00-04:00",
	} {
		spec, err := ParseText(text)
		if got := Format(spec); err != nil || got != want {
			t.Errorf("%q: got %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestEverySetOfDaysSurvivesPrinting(t *testing.T) {
	for bits := range 1<<daysPerWeek - 1 {
		spec := &towlinev1.Window{From: "23:00", To: "05:00"}
		for day := range daysPerWeek {
			if bits&(1<<day) != 0 {
				spec.Days = append(spec.Days, towlinev1.Weekday(day+1))
			}
		}
		if got, err := ParseText(Format(spec)); err != nil || !proto.Equal(got, spec) {
			t.Errorf("%v was printed as %q, and read as %v, %v", spec, Format(spec), got, err)
		}
	}
}

func TestBadTextNamesItsFaultAndGivesAnExample(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "must end in one range of times",
		"Mon-Sat":                     "must end in one range of times",
		"Mon 23:00":                   "must end in one range of times",
		"Mon 01:00-02:00,03:00-04:00": "must end in one range of times",
		"Mo-Sa 23:00-05:00":           `"Mo" is not a day`,
		"Mon- 23:00-05:00":            `"" is not a day`,
		"weekdays 23:00-05:00":        `"weekdays" is not a day`,
		"Mon 11pm-5am":                `"11pm" is not a time of day`,
		"Mon 23:00-25:00":             `"25:00" is not a time of day`,
		"Mon 05:00-05:00":             "has no length",
		strings.Repeat("Mon,", 99):    "too long",
	} {
		_, err := ParseText(text)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), Example) {
			t.Errorf("%q: got %v, want %q and an example", text, err, want)
		}
	}
}

func TestAScheduleOpensWithItsEarliestWindow(t *testing.T) {
	terms := &agentv1.Terms{
		Window:      &towlinev1.Window{Days: []towlinev1.Weekday{towlinev1.Weekday_WEEKDAY_SUNDAY}, From: "08:00", To: "20:00"},
		MoreWindows: []*towlinev1.Window{{From: "23:00", To: "05:00"}},
	}
	if got := FormatAll(OfTerms(terms)); got != "Sun 08:00-20:00; 23:00-05:00" {
		t.Errorf("the terms have %q", got)
	}
	schedule, err := ParseAll(OfTerms(terms))
	if err != nil {
		t.Fatal(err)
	}
	sundayAt := func(hour int) time.Time { return time.Date(2026, time.June, 7, hour, 0, 0, 0, time.UTC) }
	for now, want := range map[int]int{4: 4, 5: 8, 19: 19, 20: 23} {
		if got := schedule.Next(sundayAt(now)); !got.Equal(sundayAt(want)) {
			t.Errorf("at %d: got %s, want %d o'clock", now, got, want)
		}
	}
	if none, err := ParseAll(OfTerms(nil)); err != nil || !none.Open(sundayAt(6)) {
		t.Errorf("no windows are closed, or %v", err)
	}
	if _, err := ParseAll([]*towlinev1.Window{{From: "noon"}}); err == nil {
		t.Error("a bad window passed")
	}
}
