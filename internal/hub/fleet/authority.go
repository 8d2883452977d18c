package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/vault"
)

// caKeyName is what the CA's key is sealed under.
var caKeyName = []byte("ca key")

// Opens reports whether a key file's vault is that of a database.
func Opens(keys *vault.Vault, survey store.Survey) bool {
	_, err := keys.Open(caKeyName, survey.SealedKey)
	return err == nil
}

// CA returns the hub's CA as it was last loaded.
func (f *Fleet) CA() *ca.CA { return f.ca.Load() }

// LoadCA reads the CA, at the start and whenever a replica may have changed it.
func (f *Fleet) LoadCA(ctx context.Context) error {
	f.loadingCA.Lock()
	defer f.loadingCA.Unlock()
	loaded, err := f.readCA(ctx, f.Store.Reader)
	if was := f.CA(); err == nil && (was == nil || !bytes.Equal(was.Bundle(), loaded.Bundle())) {
		f.ca.Store(loaded)
	}
	return err
}

func (f *Fleet) readCA(ctx context.Context, db store.Reader) (*ca.CA, error) {
	stored, err := db.Authorities(ctx)
	if err != nil || len(stored) == 0 {
		return nil, cmp.Or(err, errors.New("the database has no CA"))
	}
	key, err := f.Vault.Open(caKeyName, stored[0].SealedKey)
	if err != nil {
		return nil, err
	}
	generations := make([]ca.Generation, len(stored))
	for i, a := range stored {
		generations[i] = a.Generation
	}
	return ca.Load(generations, key)
}

// Initialise makes the first CA of a new database.
func (f *Fleet) Initialise(ctx context.Context) error {
	return f.update(ctx, hubUser, false, func(e *edit) error {
		first, key, err := ca.Generate(e.now)
		if err != nil {
			return err
		}
		return e.Initialise(ctx, store.Authority{Generation: first, Created: e.now, SealedKey: f.Vault.Seal(caKeyName, key)})
	})
}

// RotateCA makes a new CA, which signs from now on.
func (f *Fleet) RotateCA(ctx context.Context, user string) error {
	return cmp.Or(f.update(ctx, user, false, func(e *edit) error {
		current, err := f.readCA(ctx, e.Reader)
		if err != nil {
			return err
		}
		next, key, err := current.Successor(e.now)
		if err != nil {
			return err
		}
		e.note(store.Pair{}, "AuthorityRotated", "CA %d signs from now on", next.Number)
		return e.AddAuthority(ctx, store.Authority{Generation: next, Created: e.now, SealedKey: f.Vault.Seal(caKeyName, key)})
	}), f.LoadCA(ctx))
}

// RetireCAs ends the trust in all but the newest CA.
func (f *Fleet) RetireCAs(ctx context.Context, user string) error {
	return cmp.Or(f.update(ctx, user, false, func(e *edit) error {
		stored, err := e.Authorities(ctx)
		if err != nil || len(stored) < 2 || stored[1].Retired {
			return err
		}
		e.note(store.Pair{}, "AuthoritiesRetired", "only CA %d is trusted from now on", stored[0].Number)
		return e.RetireAuthorities(ctx)
	}), f.LoadCA(ctx))
}
