package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

const maxJWKSFile = 64 << 10

// subjectFlags say whom a grant is for.
type subjectFlags struct {
	groups, emails, issuers, claims []string
	audience, jwksFile              string
}

func (a *app) createGrantCommand() *cobra.Command {
	var subject subjectFlags
	grant := &towlinev1.Grant{Rights: &towlinev1.User{}}
	cmd := &cobra.Command{
		Use:   "grant NAME (--group GROUP | --email ADDRESS | --issuer URL --claim KEY=VALUE) --role ROLE",
		Short: "Give rights to people or jobs from an identity provider",
		Example: `  towline create grant platform --group platform --role admin
  towline create grant kim --email kim@example.com --role viewer --cluster-selector country=no
  towline create grant ci --issuer https://token.actions.githubusercontent.com --claim sub=repo:acme/web:environment:prod --role editor`,
		Args: arguments(1, 1),
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
			if err := checkRightsFlags(cmd, grant.GetRights()); err != nil {
				return err
			}
			if err := subject.fill(cmd, grant); err != nil {
				return err
			}
			grant.Name = args[0]
			created, err := a.hub.Grants.CreateGrant(ctx, &towlinev1.CreateGrantRequest{Grant: grant})
			if err != nil {
				return explainTooOld(err, "grants")
			}
			if job := created.GetJob(); job != nil {
				a.say("grant %s created, for ID tokens with the audience %s", args[0], job.GetAudience())
			} else {
				a.say("grant %s created", args[0])
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&subject.groups, "group", nil, "the group at the provider whose people get the rights")
	flags.StringArrayVar(&subject.emails, "email", nil, "the verified address of the person who gets the rights")
	flags.StringArrayVar(&subject.issuers, "issuer", nil, "the issuer of the ID tokens of the jobs that get the rights")
	flags.StringVar(&subject.audience, "audience", "", "the audience of those tokens (default: https:// and the hub's gRPC address)")
	flags.StringArrayVar(&subject.claims, "claim", nil,
		"a KEY=VALUE that they must have; can be repeated; one must be sub, or the ID of a repository, project or owner")
	flags.StringVar(&subject.jwksFile, "jwks-file", "", "a file with the issuer's public keys, so that the hub never dials it")
	rightsFlags(flags, grant.Rights)
	flags.StringSliceVar(&grant.Rights.Groups, "cluster-group", nil, groupUsage)
	return cmd
}

// fill gives a grant its subject.
func (f subjectFlags) fill(cmd *cobra.Command, grant *towlinev1.Grant) error {
	switch {
	case len(f.groups)+len(f.emails)+len(f.issuers) != 1:
		return usage(cmd, "give exactly one --group, --email or --issuer; for several, create a grant for each")
	case len(f.issuers) == 1:
		job, err := f.job(cmd)
		grant.Subject = &towlinev1.Grant_Job{Job: job}
		return err
	case slices.ContainsFunc([]string{"audience", "claim", "jwks-file"}, cmd.Flags().Changed):
		return usage(cmd, "--audience, --claim and --jwks-file go with --issuer")
	case len(f.groups) == 1:
		grant.Subject = &towlinev1.Grant_Group{Group: f.groups[0]}
	default:
		grant.Subject = &towlinev1.Grant_Email{Email: f.emails[0]}
	}
	return nil
}

func (f subjectFlags) job(cmd *cobra.Command) (*towlinev1.JobMatch, error) {
	job := &towlinev1.JobMatch{Issuer: f.issuers[0], Audience: f.audience, Claims: map[string]string{}}
	for _, claim := range f.claims {
		name, value, found := strings.Cut(claim, "=")
		if !found {
			return nil, usage(cmd, "write --claim as KEY=VALUE")
		}
		if _, repeated := job.Claims[name]; repeated {
			return nil, usage(cmd, "the claim %s is given twice; for either of two values, create a grant for each", name)
		}
		job.Claims[name] = value
	}
	if !cmd.Flags().Changed("jwks-file") {
		return job, nil
	}
	keys, err := text.ReadFile(f.jwksFile, maxJWKSFile)
	if err != nil {
		return nil, fmt.Errorf("--jwks-file: %w", err)
	}
	// Without keys the hub would dial the issuer, which is what this flag is to prevent.
	if job.Jwks = strings.ToValidUTF8(strings.TrimSpace(string(keys)), "?"); job.GetJwks() == "" {
		return nil, fmt.Errorf("--jwks-file: %s is empty", f.jwksFile)
	}
	return job, nil
}

func (a *app) deleteGrantCommand() *cobra.Command {
	return a.deletion("grant", "Delete a grant, and end the streams that it has allowed", "  towline delete grant platform",
		func(name string) string {
			return fmt.Sprintf("Delete the grant %s? All who have it lose its rights at once.", name)
		},
		func(ctx context.Context, name string) error {
			if _, err := a.hub.Grants.DeleteGrant(ctx, &towlinev1.DeleteGrantRequest{Name: name}); err != nil {
				return explainTooOld(err, "grants")
			}
			a.say("grant %s deleted", name)
			return nil
		})
}

func (a *app) grantKind() kind[*towlinev1.Grant] {
	rights := func(title string, value func(*towlinev1.User) string) column[*towlinev1.Grant] {
		return column[*towlinev1.Grant]{title: title, value: func(g *towlinev1.Grant) string { return value(g.GetRights()) }}
	}
	return kind[*towlinev1.Grant]{
		names: []string{"grants", "grant"}, short: "List what people and jobs from identity providers may do",
		example: "  towline get grants\n  towline get grant shop-ci -o yaml",
		name:    (*towlinev1.Grant).GetName,
		columns: []column[*towlinev1.Grant]{
			{title: "NAME", value: (*towlinev1.Grant).GetName},
			rights("ROLE", func(u *towlinev1.User) string { return text.Word(u.GetRole()) }),
			rights("CLUSTERS", func(u *towlinev1.User) string { return cmp.Or(u.GetClusterSelector(), "all") }),
			rights("NAMESPACES", func(u *towlinev1.User) string { return cmp.Or(strings.Join(u.GetNamespaces(), ","), "all") }),
			{title: "AGE", value: func(g *towlinev1.Grant) string { return display.Age(g.GetCreateTime()) }},
			{title: "FOR", value: protocol.GrantSubject},
			{title: "AUDIENCE", value: func(g *towlinev1.Grant) string { return g.GetJob().GetAudience() }},
		},
		list: func(ctx context.Context, _ listFilter) iter.Seq2[*towlinev1.Grant, error] {
			return explainTooOldList(a.hub.ListGrants(ctx, nil), "grants")
		},
		wrap: func(items []*towlinev1.Grant) proto.Message { return &towlinev1.ListGrantsResponse{Grants: items} },
	}
}
