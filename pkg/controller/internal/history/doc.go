// Package history holds the loop's property test, and no other code.
//
// A history is a seeded series of things that happen to a cluster and to EC2. The test
// calls the loop's Step directly, in a time of its own, and draws the delay of every reply
// and every watch event. An oracle that knows the truth judges each request. A seed that
// fails replays exactly: go test ./pkg/controller/internal/history -run 'Histories$' -seed N -histories 1 -v
//
// What can happen is in actions_test.go and faults_test.go. The oracle's judges are in:
//
//	oracle_test.go     each write as it is sent, and stepping down
//	packets_test.go    no packet that arrived stops arriving because of our write
//	readiness_test.go  what Nodes are told
//	room_test.go       whatever room there is goes to ready Nodes
//	converged_test.go  the calm at the end
package history
