package vault_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/towline-io/towline/test/expect"
)

// sealers are the functions that call Seal, each with what a rotation of the key file does with the result.
var sealers = []string{
	"content.seal",      // Blobs and uploads are in sealedColumns.
	"datadir.reseal",    // That is the rotation.
	"enrollment.record", // The CA's key is in sealedColumns.
	"notify.Create",     // A notifier's receiver is in sealedColumns.
	"signin.Begin",      // The cookie of a sign-in that is under way is void.
	"signin.seal",       // Sign-ins and login codes are deleted.
	"vault.Seal",
	"vault.SealDigestKey", // It is in sealedColumns.
}

func TestARotationKnowsAllThatIsSealed(t *testing.T) {
	var found []string
	expect.NoError(t, fs.WalkDir(os.DirFS(".."), ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			found = append(found, sealersIn(t, filepath.Join("..", path))...)
		}
		return err
	}))
	slices.Sort(found)
	if diff := cmp.Diff(sealers, found); diff != "" {
		t.Errorf("what is sealed is lost in a rotation, unless its column is in sealedColumns of package store; "+
			"put it there, and then list its function here (-listed +found):\n%s", diff)
	}
}

// sealersIn names a function of a file once for each of its uses of Seal.
func sealersIn(t *testing.T, path string) (names []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	expect.NoError(t, err)
	function := ""
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			function = node.Name.Name
		case *ast.SelectorExpr:
			if node.Sel.Name == "Seal" {
				names = append(names, file.Name.Name+"."+function)
			}
		}
	}
	return names
}
