package e2e

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var longRun = flag.Bool("long", false, "run the long tests: those that -run names, or else all of them and no others")

// long skips a test or a subtest outside `make test-long`. It is for matrices and long runs, of which
// `make test` keeps one real case.
func long(t *testing.T) {
	t.Helper()
	if !*longRun {
		t.Skip("it is long: `make test-long` runs it, and so does `go test ./test/e2e -long -run NAME`")
	}
}

// selectLongTests has -long run only the long tests, unless -run says which.
func selectLongTests() error {
	if !*longRun || flag.Lookup("test.run").Value.String() != "" {
		return nil
	}
	names, err := longTests("*_test.go")
	if err != nil {
		return err
	}
	return flag.Set("test.run", "^("+strings.Join(names, "|")+")$")
}

// longTests returns the tests that call long, themselves or through other functions. It reads their source,
// since the testing package can select tests only by name.
func longTests(pattern string) ([]string, error) {
	callers, err := callersByName(pattern)
	if err != nil {
		return nil, err
	}
	reached := []string{"long"}
	for i := 0; i < len(reached); i++ {
		for _, caller := range callers[reached[i]] {
			if !slices.Contains(reached, caller) {
				reached = append(reached, caller)
			}
		}
	}
	return slices.DeleteFunc(reached, func(name string) bool { return !strings.HasPrefix(name, "Test") }), nil
}

// callersByName returns, for the name of each function or method that some files call, the functions that call it.
func callersByName(pattern string) (map[string][]string, error) {
	paths, err := filepath.Glob(pattern)
	if err != nil {
		return nil, err
	}
	callers := map[string][]string{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		for _, declaration := range file.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok {
				continue
			}
			for _, callee := range calledNames(function) {
				callers[callee] = append(callers[callee], function.Name.Name)
			}
		}
	}
	return callers, nil
}

func calledNames(function *ast.FuncDecl) (names []string) {
	for node := range ast.Preorder(function) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			continue
		}
		switch callee := call.Fun.(type) {
		case *ast.Ident:
			names = append(names, callee.Name)
		case *ast.SelectorExpr:
			names = append(names, callee.Sel.Name)
		}
	}
	return names
}

func TestLongTestsAreFoundInTheSource(t *testing.T) {
	t.Parallel()
	names, err := longTests(writeTemp(t, "some_test.go", `package e2e
func TestShort(t *testing.T)    { long := 1; use(long) }
func TestDirect(t *testing.T)   { long(t) }
func TestSubtest(t *testing.T)  { t.Run("a", func(t *testing.T) { long(t) }) }
func TestIndirect(t *testing.T) { newFleet(t).soak() }
func (f *fleet) soak()          { long(f.t) }
`))
	check(t, err)
	equal(t, "the long tests", strings.Join(names, " "), "TestDirect TestSubtest TestIndirect")
}
