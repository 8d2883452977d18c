package client

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A caller outside this module could not name such a type.
func TestNothingExportedHasAnInternalType(t *testing.T) {
	paths, err := filepath.Glob("../*/*.go")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	for _, source := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		internal := map[string]bool{}
		for _, imported := range file.Imports {
			internal[path.Base(strings.Trim(imported.Path.Value, `"`))] = strings.Contains(imported.Path.Value, "/internal/")
		}
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			if selector, ok := node.(*ast.SelectorExpr); ok && internal[fmt.Sprint(selector.X)] {
				t.Errorf("%s exports %s.%s", source, selector.X, selector.Sel)
			}
			if function, ok := node.(*ast.FuncDecl); ok && function.Recv != nil {
				return ast.IsExported(strings.TrimPrefix(types.ExprString(function.Recv.List[0].Type), "*"))
			}
			_, body := node.(*ast.BlockStmt)
			return !body
		})
	}
}
