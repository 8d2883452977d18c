package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "write docs/cli.md")

const referencePath = "../../docs/cli.md"

// reference returns the manual's page for every command.
func reference() string {
	var page strings.Builder
	root := new(app).rootCommand()
	page.WriteString("# The towline command\n\n<!-- make generate writes this page from the commands' own help. -->\n\n" +
		"Data goes to stdout, and everything else to stderr. `towline-hub` and `towline-agent` list their flags with `--help`.\n\n" +
		"| Command | |\n|---|---|\n")
	for _, cmd := range root.Commands() {
		fmt.Fprintf(&page, "| [`%[1]s`](#towline-%[1]s) | %s |\n", cmd.Name(), cmd.Short)
	}
	fmt.Fprintf(&page, "\nEvery command takes:\n\n```text\n%s```\n", root.PersistentFlags().FlagUsagesWrapped(120))
	var visit func(cmd *cobra.Command, heading string)
	visit = func(cmd *cobra.Command, heading string) {
		fmt.Fprintf(&page, "\n%s %s\n", heading, cmd.CommandPath())
		if !cmd.HasSubCommands() {
			fmt.Fprintf(&page, "\n```text\n%s %s\n\n%s\n\n%s\n",
				cmd.Parent().CommandPath(), cmd.Use, cmp.Or(cmd.Long, cmd.Short+"."), cmd.Example)
			if flags := cmd.NonInheritedFlags(); flags.HasAvailableFlags() {
				fmt.Fprintf(&page, "\n%s", flags.FlagUsagesWrapped(120))
			}
			page.WriteString("```\n")
		}
		for _, sub := range cmd.Commands() {
			visit(sub, heading+"#")
		}
	}
	for _, cmd := range root.Commands() {
		visit(cmd, "##")
	}
	return page.String()
}

func TestTheReferenceIsCurrent(t *testing.T) {
	if *update {
		if err := os.WriteFile(referencePath, []byte(reference()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(referencePath); string(page) != reference() {
		t.Errorf("docs/cli.md is out of date (%v); run make generate", err)
	}
}

// manual returns each page by its path.
func manual(t *testing.T) map[string]string {
	top, _ := filepath.Glob("../../*.md")
	docs, _ := filepath.Glob("../../docs/*.md")
	pages := map[string]string{}
	for _, path := range append(top, docs...) {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[filepath.Clean(path)] = string(data)
	}
	return pages
}

func TestTheManualsCommandsParse(t *testing.T) {
	command := regexp.MustCompile(`(?m)(?:^|\$\()(towline [^\n]*)`)
	count := 0
	for path, page := range manual(t) {
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(page, -1) {
			script := strings.ReplaceAll(block[1], "\\\n", "")
			for _, match := range command.FindAllStringSubmatch(script, -1) {
				count++
				if err := parse(match[1]); err != nil {
					t.Errorf("%s has %q: %v", path, match[1], err)
				}
			}
		}
	}
	if count == 0 {
		t.Error("the manual has no commands")
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(page, -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path)))
			anchors := []string{""}
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(pages[target], -1) {
				words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
				anchors = append(anchors, "#"+strings.ReplaceAll(words, " ", "-"))
			}
			if _, err := os.Stat(target); err != nil || !slices.Contains(anchors, link[2]) {
				t.Errorf("%s links to %s%s, which is not there", path, link[1], link[2])
			}
		}
	}
}
