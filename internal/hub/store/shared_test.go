package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestReplicasWriteOneAtATimeAndHearOfEveryCommitInOrder(t *testing.T) {
	open := openers["PostgreSQL"](t)
	stores := []*Store{initialised(t, open), migrated(t, open), migrated(t, open)}
	changes, _ := subscribe(t, stores[0])
	const each = 50
	var writers errgroup.Group
	for _, s := range stores {
		writers.Go(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				err = s.Update(t.Context(), func(tx *Tx) error { return tx.PutCluster(t.Context(), named(fmt.Sprint(tx.NextStamp().GetCounter()))) })
			}
			return err
		})
	}
	check(t, writers.Wait())
	for i := range each * len(stores) {
		same(t, "a change", (<-changes).Cluster, fmt.Sprint(i+1))
	}
}

func TestACommitIsHeardOfWithoutItsNotification(t *testing.T) {
	open := openers["PostgreSQL"](t)
	s, other := initialised(t, open), migrated(t, open)
	changes, _ := subscribe(t, s)
	check(t, other.Update(t.Context(), func(tx *Tx) error {
		tx.head.version++
		record := &storev1.Changes{Changes: []*storev1.Change{{Cluster: "quiet"}}}
		return tx.exec(t.Context(), `INSERT INTO changes VALUES ($1, 0, 0, $2)`, tx.head.version, record)
	}))
	same(t, "the change", (<-changes).Cluster, "quiet")
}

func TestAFailoverThatLosesCommitsIsNoticed(t *testing.T) {
	s := initialised(t, openers["PostgreSQL"](t))
	changes, ended := subscribe(t, s)
	var lost *agentv1.Stamp
	write(t, s, func(tx *Tx) error {
		lost = tx.NextStamp()
		return tx.PutCluster(t.Context(), named("lost"))
	})
	<-changes
	_, err := s.postgres.ExecContext(t.Context(), `DELETE FROM changes WHERE version > 1; UPDATE head SET version = 1, counter = 0`)
	check(t, err)
	write(t, s, func(tx *Tx) error {
		tx.NextStamp()
		origin, err := tx.OriginOf(t.Context(), lost)
		check(t, err)
		same(t, "the origin of a lost stamp", origin, OriginElsewhere)
		return tx.PutCluster(t.Context(), named("in its place"))
	})
	if err := <-ended; !errors.Is(err, ErrLostTrack) {
		t.Errorf("following ended with %v", err)
	}
}

func TestALostCommitThatNobodyHasReadIsNoticed(t *testing.T) {
	s := initialised(t, openers["PostgreSQL"](t))
	at, err := s.Position(t.Context())
	check(t, err)
	write(t, s, func(tx *Tx) error { return tx.PutCluster(t.Context(), named("lost")) })
	_, err = s.postgres.ExecContext(t.Context(), `DELETE FROM changes WHERE version > 1; UPDATE head SET version = 1`)
	check(t, err)
	if _, err := s.catchUp(t.Context(), &at); !errors.Is(err, ErrLostTrack) {
		t.Errorf("got %v", err)
	}
}

func TestAnotherServerGetsAnotherEpoch(t *testing.T) {
	s := initialised(t, openers["PostgreSQL"](t))
	epoch := func() (epoch uint64) {
		write(t, s, func(tx *Tx) error { epoch = tx.NextStamp().GetEpoch(); return nil })
		return epoch
	}
	first := epoch()
	same(t, "the epoch on one server", epoch(), first)
	s.server--
	second := epoch()
	same(t, "whether the epoch has changed", second != first, true)
	same(t, "the epoch after that", epoch(), second)
}

func TestAStandbyIsNotUsed(t *testing.T) {
	open := openers["PostgreSQL"](t)
	s := initialised(t, open)
	_, err := s.postgres.ExecContext(t.Context(), `ALTER DATABASE `+s.postgres.config.Database+` SET default_transaction_read_only = on`)
	check(t, err)
	late, err := OpenPostgres(s.postgres.config.ConnString())
	check(t, err)
	_, err = late.Replicas(t.Context())
	check(t, late.Close())
	same(t, "whether it counts as unavailable", errors.Is(err, ErrUnavailable), true)
}

func TestAFenceFreesTheLockOfAHungReplica(t *testing.T) {
	open := openers["PostgreSQL"](t)
	hung, other := initialised(t, open), migrated(t, open)
	write(t, hung, func(tx *Tx) error {
		return tx.AddReplica(t.Context(), Replica{Replica: &towlinev1.Replica{Id: "hung"}}, -time.Second)
	})
	renewed, err := hung.RenewLease(t.Context(), "hung", time.Minute)
	check(t, err)
	same(t, "whether a lease that has run out is renewed", renewed, false)
	replicas, err := other.Replicas(t.Context())
	check(t, err)
	// Replicas that join again after an outage must not cut one another short.
	write(t, hung, func(tx *Tx) error {
		check(t, other.Fence(t.Context(), replicas[0]))
		return tx.PutCluster(t.Context(), named("joining"))
	})
	err = hung.Update(t.Context(), func(tx *Tx) error {
		replicas[0].expires += time.Hour.Milliseconds() // As if this had begun within the lease.
		check(t, other.Fence(t.Context(), replicas[0]))
		write(t, other, func(tx *Tx) error { return tx.RemoveReplica(t.Context(), "hung", time.Now()) })
		return tx.PutCluster(t.Context(), named("late"))
	})
	if _, readErr := other.Cluster(t.Context(), "late"); !errors.Is(err, ErrUnavailable) || !errors.Is(readErr, ErrNotFound) {
		t.Errorf("the write gave %v, and the read %v", err, readErr)
	}
}

func TestPostgresRunningOutOfDiskIsSaidToBeThat(t *testing.T) {
	s := initialised(t, openers["PostgreSQL"](t))
	write(t, s, func(tx *Tx) error {
		return tx.exec(t.Context(), `DO $$ BEGIN
			EXECUTE 'CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS ''BEGIN RAISE disk_full; END''';
			CREATE TRIGGER no_room BEFORE INSERT ON clusters EXECUTE FUNCTION no_room(); END $$`)
	})
	if err := s.Update(t.Context(), func(tx *Tx) error { return tx.PutCluster(t.Context(), named("a")) }); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
}

func TestKeysSortByTheirBytesInAnyLocale(t *testing.T) {
	s := initialised(t, openers["PostgreSQL"](t))
	collation, err := first(query(t.Context(), s.Reader, scanValue[string], `SELECT pg_collation_for(min(name)) FROM clusters`))
	check(t, err)
	same(t, "the collation", collation, `"C"`)
}
