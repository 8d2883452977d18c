// Package plan decides what each cluster should hold, and what an agent's report means. It does no
// I/O and reads no clock, and it never changes a value that it is given.
//
// An [Assignment] is the hub's record of one distribution on one cluster. These functions take it
// through its life:
//
//   - [Assign] decides what the cluster should have.
//   - [Due] and [Offer] decide whether to send that to the agent now. [Queue] has what it may wait for.
//   - [Resync] compares it with what an agent holds when it connects.
//   - [Report] and [Confirms] take in the agent's answer.
//
// A rollout gives a new revision to the clusters wave by wave:
//
//   - [Begin] starts it, and [Pause], [Resume] and [Promote] are what users can do to it.
//   - [Advance] gives clusters their turns, passes waves, and stops or rolls back after failures.
//   - [ForTurn] picks the revision that a cluster's turn calls for, which then goes to [Assign].
//
// [FreezeRules] keeps a cluster on what it has, or on the revision that a pin names.
//
// So, but for pins, [ForTurn] alone says which revision a cluster comes to, [Assign] whether it has
// the distribution at all, and [Offer] when its agent hears of either.
package plan
