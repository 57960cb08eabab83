// Package store is the API server's database and its watch cache in one. It decides the order of all writes, and when
// they become visible. A [Resource] is the part that holds one resource, and implements the library's storage.Interface.
//
// # Structure
//
//	Store                one revision counter numbers every write
//	├── tables           one for each resource, by key prefix
//	│   ├── records      the current version of each object, in a copy-on-write B-tree and in a map
//	│   ├── history      the latest changes, for watches and lists at a past revision
//	│   ├── watchers     API watches, each with its own queue and goroutine
//	│   └── subscribers  caches in this process, which are called inside the commit
//	└── at most one of
//	    ├── disk         a data file and two journals (disk.go)
//	    └── mirror       etcd, which then orders the writes; the tables follow its watch (mirror.go)
//
// A writer reads the current record, builds the next one with no lock held, and proposes to replace the one by the
// other. In memory it then commits by itself. With a disk, one goroutine commits all waiting writes as a batch.
// A commit (commit.go) takes these steps:
//
//  1. It refuses each write whose record has been replaced meanwhile, or whose PermitCreate fails.
//  2. It gives each of the others a revision.
//  3. It appends the batch to the journal, and syncs that.
//  4. It calls [CommitHook.Committed].
//  5. It publishes the batch: it replaces the records, extends the history, and fills the watchers' queues.
//  6. It calls the subscribers. Only then do the writers return.
//
// With an [Encryption], a value is encrypted just before its write is proposed, and decrypted as it is loaded or comes
// from etcd's watch. All else sees plain values, and no lock is held meanwhile (encryption.go).
//
// # Invariants
//
//   - A published record never changes, nor does its object. Versions of an object, and different objects, share
//     memory, so a caller that changed one would corrupt others.
//   - No reader, watcher or subscriber sees a write before it is durable, and all see the writes of a table in the order
//     of their revisions.
//   - When a write returns, every subscriber has seen it. So RBAC and the controllers' cache never lag behind an
//     acknowledged write. On etcd, [Store.CatchUp] gives that guarantee for the writes of all replicas.
//   - Revisions only rise. One that a failed commit has used is skipped.
//   - A table's history holds every change after its floor. A watch either gets every change after its start, or ends.
//   - A commit never waits for a watcher.
//
// # Locks
//
// They are taken in this order:
//
//  1. table.clashMu, only on etcd, by a write that could clash with another. It is held across the request to etcd.
//  2. Store.committing serialises commits, and guards the disk and the subscribers. It is held across the sync. Records
//     and history change only under both this lock and the next, so either is enough to read them.
//  3. Store.mu guards the visible revision, the tables, the sets of watchers and the expiry times. It is not held
//     across the sync. Taking a snapshot needs it exclusively, because cloning a B-tree writes to it.
//  4. Leaves, under which none of the above is taken: proposals.mu, queue.mu, mirror.progress and cachingObject.mu.
//
// PermitCreate, CommitHook.Committed and subscribers run under committing and without mu. They may read the store with
// [Resource.Peek] and [Resource.PeekAll]. They would deadlock if they wrote to it, subscribed, or opened a Resource.
// On etcd the first two run in the writer's goroutine instead, before and after its transaction.
package store
