// Package promises tests promises 1 to 4 of docs/security.md over every door and every channel, with
// real servers. It has only tests.
//
// Each promise is written once. A door joins with one entry in doors_test.go, and a channel with one
// in channels_test.go. Whatever an entry cannot do, it lists with the reason; a pair that fails
// without such a reason fails the suite. After every test the log must verify.
package promises
