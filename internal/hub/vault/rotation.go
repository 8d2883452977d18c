package vault

// ID names the key. It can be stored, since it says nothing of the key.
func (v *Vault) ID() []byte { return v.Sign([]byte("key id"))[:digestSize] }

// SealDigestKey seals another vault's key of the digests, for [Vault.WithDigestKey].
func (v *Vault) SealDigestKey(name []byte, of *Vault) []byte { return v.Seal(name, of.digestKey) }

// WithDigestKey returns a vault that names content as the one before a rotation did. Its other keys are this one's.
func (v *Vault) WithDigestKey(name, sealed []byte) (*Vault, error) {
	key, err := v.Open(name, sealed)
	if err != nil {
		return nil, err
	}
	inheriting := *v
	inheriting.digestKey = key
	return &inheriting, nil
}
