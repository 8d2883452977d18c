package window

import (
	"errors"
	"testing"
	"time"
	_ "time/tzdata"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestNext(t *testing.T) {
	sunday, friday := []towlinev1.Weekday{towlinev1.Weekday_WEEKDAY_SUNDAY}, []towlinev1.Weekday{towlinev1.Weekday_WEEKDAY_FRIDAY}
	for _, c := range []struct {
		name, zone, from, to string
		days                 []towlinev1.Weekday
		now, want            string
	}{
		{"a shop that opens at nine", "Europe/Oslo", "01:00", "05:00", nil, "2026-06-01T09:00:00+02:00", "2026-06-02T01:00:00+02:00"},
		{"the last second", "Europe/Oslo", "01:00", "05:00", nil, "2026-06-01T04:59:59+02:00", "2026-06-01T04:59:59+02:00"},
		{"the end is not in it", "Europe/Oslo", "01:00", "05:00", nil, "2026-06-01T05:00:00+02:00", "2026-06-02T01:00:00+02:00"},
		{"Friday night goes on into Saturday", "UTC", "22:00", "04:00", friday, "2026-06-06T03:00:00Z", "2026-06-06T03:00:00Z"},
		{"Friday morning belongs to Thursday night", "UTC", "22:00", "04:00", friday, "2026-06-05T03:00:00Z", "2026-06-05T22:00:00Z"},
		{"Saturday night is not Friday's", "UTC", "22:00", "04:00", friday, "2026-06-06T23:00:00Z", "2026-06-12T22:00:00Z"},
		{"a whole day", "Asia/Kathmandu", "00:00", "24:00", sunday, "2026-06-06T18:14:30Z", "2026-06-07T00:00:00+05:45"},
		{"up to midnight", "UTC", "23:00", "00:00", sunday, "2026-06-08T00:00:00Z", "2026-06-14T23:00:00Z"},
		{"the start is skipped", "Europe/Oslo", "02:30", "04:00", nil, "2026-03-29T00:00:00+01:00", "2026-03-29T03:00:00+02:00"},
		{"all of it is skipped", "Europe/Oslo", "02:00", "03:00", sunday, "2026-03-29T00:00:00+01:00", "2026-04-05T02:00:00+02:00"},
		{"it comes twice", "Europe/Oslo", "02:00", "02:30", nil, "2026-10-25T02:45:00+02:00", "2026-10-25T02:00:00+01:00"},
		{"midnight is skipped", "America/Santiago", "00:00", "02:00", sunday, "2026-09-05T20:00:00-04:00", "2026-09-06T01:00:00-03:00"},
	} {
		w, parseErr := Parse(&towlinev1.Window{Days: c.days, From: c.from, To: c.to})
		zone, zoneErr := time.LoadLocation(c.zone)
		now, nowErr := time.Parse(time.RFC3339, c.now)
		if err := errors.Join(parseErr, zoneErr, nowErr); err != nil {
			t.Fatal(c.name, err)
		}
		if got := w.Next(now.In(zone)).Format(time.RFC3339); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestBadWindowsNameTheirField(t *testing.T) {
	for spec, want := range map[*towlinev1.Window]string{
		{From: "01:00", To: "1:00"}:                                "to",
		{From: "24:00", To: "01:00"}:                               "from",
		{From: "01:00", To: "24:01"}:                               "to",
		{From: "01:60", To: "02:00"}:                               "from",
		{To: "02:00"}:                                              "from",
		{From: "01:00", To: "02:00", Days: []towlinev1.Weekday{8}}: "days",
	} {
		_, err := Parse(spec)
		if wrong, ok := errors.AsType[*FieldError](err); !ok || wrong.Field != want {
			t.Errorf("%v: got %v, want an error about %s", spec, err, want)
		}
	}
}
