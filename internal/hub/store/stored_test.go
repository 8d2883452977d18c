package store

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"
)

// The end-to-end tests ask a hub about these databases. This reads what a hub would delete for its age as it starts.
func TestTheHistoryThatReleasesStoredSurvivesMigration(t *testing.T) {
	paths, _ := filepath.Glob("../../../test/e2e/testdata/stored/*/hub.db")
	if len(paths) == 0 {
		t.Fatal("there is no stored database")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		copied := filepath.Join(t.TempDir(), "hub.db")
		check(t, errors.Join(err, os.WriteFile(copied, data, 0o600)))
		s, err := OpenSQLite(copied)
		check(t, err)
		count := func(table string) int {
			n, err := first(query(t.Context(), s.Reader, scanValue[int], `SELECT count(*) FROM `+table))
			check(t, err)
			return n
		}
		storedEvents, storedRecords := count("events"), count("audit_records")
		check(t, s.Migrate(t.Context()))
		events, eventsErr := All(s.EventsAfter(t.Context(), Pair{}, 0))
		records, recordsErr := All(s.AuditRecords(t.Context(), "", "", math.MaxInt64))
		tokens, tokensErr := All(s.JoinTokens(t.Context(), ""))
		check(t, errors.Join(eventsErr, recordsErr, tokensErr, s.Close()))
		if len(events) != storedEvents || events[0].GetReason() != "UserCreated" || len(records) != storedRecords || records[0].GetPath() != "/version" || len(tokens) != 2 {
			t.Errorf("%s had %d events and %d audit records, and gives:\n%v\n%v\n%v", path, storedEvents, storedRecords, events, records, tokens)
		}
	}
}
