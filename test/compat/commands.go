package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/towline-io/towline/test/bed"
)

// findCommands returns a line for each command of each program, for each alias, flag and shorthand.
func findCommands(ctx context.Context, c checkout) (lines []string, err error) {
	// The queue grows as subcommands are found.
	queue := append([]string(nil), programs...)
	for i := 0; i < len(queue); i++ {
		command := queue[i]
		words := strings.Fields(command)
		result := bed.Run(c.bed.Command(ctx, words[0], append(words[1:], "--help")...), "")
		if err := result.Err(); err != nil {
			return nil, fmt.Errorf("%s --help: %w", command, err)
		}
		found, subcommands := parseHelp(command, result.Stdout)
		lines = append(lines, found...)
		queue = append(queue, subcommands...)
	}
	return lines, nil
}

var flagLine = regexp.MustCompile(`^(?:  (-\w), |      )(--[\w-]+)`)

// parseHelp reads the help that cobra prints for a command, such as "towline get".
func parseHelp(command, help string) (lines, subcommands []string) {
	lines = []string{command}
	var heading string
	for line := range strings.Lines(help) {
		if !strings.HasPrefix(line, " ") {
			heading = strings.TrimSpace(line)
			continue
		}
		switch heading {
		case "Available Commands:":
			subcommands = append(subcommands, command+" "+strings.Fields(line)[0])
		case "Aliases:":
			parent := command[:strings.LastIndex(command, " ")+1]
			for alias := range strings.SplitSeq(strings.TrimSpace(line), ", ") {
				lines = append(lines, parent+alias)
			}
		case "Flags:", "Global Flags:":
			lines = append(lines, parseFlag(command, line)...)
		}
	}
	return lines, subcommands
}

// parseFlag gives a shorthand a line of its own, so that to add one is no change to the flag's line.
func parseFlag(command, line string) []string {
	match := flagLine.FindStringSubmatch(line)
	if match == nil {
		return nil
	}
	shorthand, name := match[1], match[2]
	switch {
	case name == "--help": // Cobra gives it to every command.
		return nil
	case shorthand == "":
		return []string{command + " " + name}
	}
	return []string{command + " " + name, command + " " + name + " as " + shorthand}
}
