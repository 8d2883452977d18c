package manifest

import "testing"

// An object that is only nearly a Secret would have its values shown.
func TestAMisspeltSecretIsRefusedAndNotQuoted(t *testing.T) {
	for _, head := range []string{"apiVersion: v1, kind: secret", "apiVersion: core/v1, kind: Secret", "apiVersion: v1, kind: Secrets"} {
		_, err := parse("{" + head + ", metadata: {name: s}, stringData: {a: hunter2}}")
		checkMessage(t, err, "the apiVersion v1 and the kind Secret")
	}
}
