package moment_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/towline-io/towline/internal/text/moment"
	"github.com/towline-io/towline/test/expect"
)

func TestAPeriodIsReadAsPeopleWriteIt(t *testing.T) {
	oslo, err := time.LoadLocation("Europe/Oslo")
	expect.NoError(t, err)
	now := time.Date(2030, 11, 1, 12, 0, 0, 0, oslo)
	for written, want := range map[string]string{
		"now":                               "11-01 11:00 to 11-01 11:00",
		"4h":                                "11-01 15:00 to 11-01 15:00",
		"1d12h":                             "11-02 23:00 to 11-02 23:00",
		"2030-11-30":                        "11-29 23:00 to 11-30 23:00",
		"2030-11-30 UTC":                    "11-30 00:00 to 12-01 00:00",
		" 2030-11-29  18:00 ":               "11-29 17:00 to 11-29 17:00",
		"2030-11-29 18:00 America/New_York": "11-29 23:00 to 11-29 23:00",
		"2030-11-29t18:00:00z":              "11-29 18:00 to 11-29 18:00",
		"2030-11-29T18:00+05:30":            "11-29 12:30 to 11-29 12:30",
		"2030-03-31":                        "03-30 23:00 to 03-31 22:00", // This day has 23 hours.
		"2024-09-08 America/Santiago":       "09-08 04:00 to 09-09 03:00", // This one has no midnight.
		"2024-09-07 America/Santiago":       "09-07 04:00 to 09-08 04:00",
	} {
		start, err := moment.ParseStart(written, now)
		expect.NoError(t, err)
		end, err := moment.ParseEnd(written, now)
		expect.NoError(t, err)
		expect.Equal(t, written, start.UTC().Format("01-02 15:04")+" to "+end.UTC().Format("01-02 15:04"), want)
	}
}

func TestABadTimeGetsAnExample(t *testing.T) {
	for _, written := range []string{
		"", "tomorrow", "-4h", "4", "18:00", "2030-02-30", "29/11/2030", "2030-11-29 25:00", "0001-01-01",
		"2030-11-29 18:00 Mars/Olympus", "2030-11-29 18:00 EST", strings.Repeat("9", 1000),
	} {
		_, err := moment.ParseEnd(written, time.Now())
		if err == nil || !strings.Contains(err.Error(), moment.Examples) {
			t.Errorf("%q gives %v", written, err)
		}
	}
}
