// Package fleet takes revisions from a NATS key-value bucket and reports back,
// and is also the operator's side of that.
//
// The bucket holds the plan and its bundles, which only operators write, and a
// report from each node, which only that node writes.
//
// Invariants:
//   - The plan and the reports change only by compare-and-set, and nodes read the
//     stream's leader, so nobody acts on or overwrites what it has not seen.
//   - A revision is on trial on a node until the node has found it healthy and the
//     plan has released it. Any other end takes the node back, with or without NATS.
//   - That a trial is on reaches the node's disk before the revision does.
//     Nothing else is written there but its end.
//   - Ages are differences between the server's times, never a node's or an operator's.
//   - A wake-up is only a hint to read the plan: losing one costs time alone.
package fleet
