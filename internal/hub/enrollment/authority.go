package enrollment

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/hub/vault"
)

// caKeyName is what the CA's key is sealed under.
var caKeyName = []byte("ca key")

// Authority keeps the hub's CA in the database, and this replica's copy of it in memory.
type Authority struct {
	db    *txn.DB
	vault *vault.Vault

	// loading keeps an older read from replacing a newer one.
	loading sync.Mutex
	current atomic.Pointer[ca.CA]
}

// NewAuthority returns an Authority, which has no CA before [Authority.Load].
func NewAuthority(db *txn.DB, keys *vault.Vault) *Authority { return &Authority{db: db, vault: keys} }

// OpensCA reports whether a key file's vault is the one that a CA's key was sealed with.
func OpensCA(keys *vault.Vault, sealedKey []byte) bool {
	_, err := keys.Open(caKeyName, sealedKey)
	return err == nil
}

// CA returns the hub's CA as it was last loaded. The pointer changes only when the CA does.
func (a *Authority) CA() *ca.CA { return a.current.Load() }

// Load reads the CA, at the start and whenever a replica may have changed it.
func (a *Authority) Load(ctx context.Context) error {
	a.loading.Lock()
	defer a.loading.Unlock()
	loaded, err := a.read(ctx, a.db.Store.Reader)
	if err != nil {
		return err
	}
	if was := a.CA(); was == nil || !bytes.Equal(was.Bundle(), loaded.Bundle()) {
		a.current.Store(loaded)
	}
	return nil
}

func (a *Authority) read(ctx context.Context, db store.Reader) (*ca.CA, error) {
	stored, err := db.Authorities(ctx)
	if err != nil {
		return nil, err
	}
	if len(stored) == 0 {
		return nil, errors.New("the database has no CA")
	}
	key, err := a.vault.Open(caKeyName, stored[0].SealedKey)
	if err != nil {
		return nil, err
	}
	generations := make([]ca.Generation, len(stored))
	for i, authority := range stored {
		generations[i] = authority.Generation
	}
	return ca.Load(generations, key)
}

func (a *Authority) record(tx *txn.Tx, generation ca.Generation, key []byte) store.Authority {
	return store.Authority{Generation: generation, Created: tx.Now, SealedKey: a.vault.Seal(caKeyName, key)}
}

// Initialise makes the first CA of a new database.
func (a *Authority) Initialise(ctx context.Context) error {
	return a.db.UpdateAs(ctx, txn.HubUser, func(tx *txn.Tx) error {
		first, key, err := ca.Generate(tx.Now)
		if err != nil {
			return err
		}
		return tx.Initialise(ctx, a.record(tx, first, key))
	})
}

// Rotate makes a new CA, which signs from now on.
func (a *Authority) Rotate(ctx context.Context, author string) error {
	return a.change(ctx, author, func(tx *txn.Tx) error {
		current, err := a.read(ctx, tx.Reader)
		if err != nil {
			return err
		}
		next, key, err := current.Successor(tx.Now)
		if err != nil {
			return err
		}
		tx.Event(store.Pair{}, "AuthorityRotated", "CA %d signs from now on", next.Number)
		return tx.AddAuthority(ctx, a.record(tx, next, key))
	})
}

// Retire ends the trust in all but the newest CA.
func (a *Authority) Retire(ctx context.Context, author string) error {
	return a.change(ctx, author, func(tx *txn.Tx) error {
		stored, err := tx.Authorities(ctx)
		if err != nil {
			return err
		}
		if len(stored) < 2 || stored[1].Retired {
			return nil
		}
		tx.Event(store.Pair{}, "AuthoritiesRetired", "only CA %d is trusted from now on", stored[0].Number)
		return tx.RetireAuthorities(ctx)
	})
}

// change runs a transaction, and then loads the CA. It does so even after an error, since a commit
// that reports one may have happened all the same.
func (a *Authority) change(ctx context.Context, author string, fn func(*txn.Tx) error) error {
	updateErr := a.db.UpdateAs(ctx, author, fn)
	loadErr := a.Load(ctx)
	if updateErr != nil {
		return updateErr
	}
	return loadErr
}
