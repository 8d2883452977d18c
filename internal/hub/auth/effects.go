package auth

import (
	"path"
	"strings"
)

type effect int

const (
	reads effect = iota + 1
	writes
)

// effects marks every method as one that reads, or one that writes. A test fails for a method that is in neither list.
//
// Every transaction of a method that writes gets an audit record, and so does every refusal of it.
// A method that reads gets a record only when access is refused.
var effects = markMethods(map[effect][]string{
	reads: {
		"Check List Watch ServerReflectionInfo",
		// What agents and replicas store follows from users' writes, or reports on them. Events have it.
		"CheckToken CheckKey Renew Connect FetchContent Tunnel Challenge LastHeard AskObjects Dial",
		"GetHub ListReplicas ListAuthorities ListJoinTokens ListUsers ListUserTokens ListAuditRecords WatchAuditRecords",
		"GetCluster ListClusters WatchClusters ListNodes ListEvents WatchEvents",
		"GetDistribution ListDistributions WatchDistributions ListRevisions ListFailures GetRollout WatchRollout",
		"ListDeliveries WatchDeliveries ListObjects DiffRevisions DiffDistribution RenderDistribution PrepareChart",
		"UploadManifests",                   // An upload changes nothing until it is applied.
		"Query DiffLive LookupChartSecrets", // These store records of their own.
		"DiffSet GetSync ListSyncs ListGrants",
		"GetFreeze ListFreezes ListNotifiers ListImages",
		"StartLogin RenewSession", // Neither gives anybody a right that they did not have.
	},
	writes: {
		"Enroll RotateAuthority RetireAuthorities",
		"CreateCluster UpdateCluster BatchUpdateClusters ApproveCluster DeleteCluster",
		"ApplyDistribution DeleteDistribution PauseRollout ResumeRollout PromoteRollout UndoRollout",
		"CreateDashboardLink CreateJoinToken CreateJoinManifest DeleteJoinToken",
		"CreateUser UpdateUser DeleteUser CreateUserToken DeleteUserToken",
		"ApplySet ReportSync DeleteSync",
		"CreateGrant DeleteGrant PollLogin Logout ExchangeIDToken",
		"RestartRollout CreateFreeze DeleteFreeze CreateNotifier DeleteNotifier TestNotifier",
	},
})

func markMethods(lists map[effect][]string) map[string]effect {
	marks := map[string]effect{}
	for mark, lines := range lists {
		for method := range strings.FieldsSeq(strings.Join(lines, " ")) {
			marks[method] = mark
		}
	}
	return marks
}

// Writes reports whether a method can change something. One that is not marked is taken to.
func Writes(method string) bool { return effects[path.Base(method)] != reads }
