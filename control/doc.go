// Package control is a library for writing Kubernetes controllers. It works for built-in and custom resources, against
// any cluster. A controller is a pure function from an object and a [View] of the cluster to a [Plan]. The runtime does
// the watching, caching, queueing, retrying and writing.
//
// # A first controller
//
// A first controller needs five things, and the package example shows them together:
//
//  1. [Namespaced] or [ClusterScoped] declares each [Kind] that it works with.
//  2. A [Controller] names the kind that it reconciles, declares what else it uses, and has the plan function.
//  3. The plan reads with [Kind.Get] and [Kind.List], keeps its children with [Kind.Ensure], and sets [Plan].Status.
//  4. [Evaluate] runs the plan on given objects, for a table test without a cluster.
//  5. [Run] runs it against a cluster, with the rights that [ClusterRole] or [Roles] returns.
//
// # What a plan can rely on
//
// A reconcile is one call of the plan for one object, followed by the writes that the plan returns.
//
//   - Reading is subscribing. The object is reconciled again when anything that its plan read changes, which includes
//     an object that was missing. There are no event handlers, and no requeue but [View.Reached].
//   - A reconcile sees the writes of the earlier ones. An object is not reconciled again until the cache shows them,
//     however long that takes, and never by two workers at once.
//   - A write does not overwrite what the plan has not seen. An update or a patch is conditional on the resourceVersion
//     that was read, and a delete on the UID.
//   - A reconcile that fails is retried after 5 ms, doubling to 1000 s. [View.Failures] says what the server refused.
//
// # What a plan must do
//
//   - It depends only on its arguments. It makes no request, reads no clock and does not block.
//   - It changes no object that it is given or reads, because the cache shares them with all controllers.
//   - Its writes have no order, and any subset of them must be safe. If B needs A, the plan writes A, and the next
//     reconcile sees it.
//   - It reads and writes only what [Controller].Uses declares. Anything else fails the reconcile.
//
// # Beyond the first controller
//
// An [Outside] is a system beyond the cluster, such as a cloud's API. An [Index] finds objects by a field. A [Check]
// has the server confirm a fact before a write. A [Question] fetches what cannot be watched. A [Loop] is for work that
// is not one object's decision. [AnyKind], [Catalog], [WholeCluster], [Memory] and [Kind.CreateReplica] are what
// Kubernetes' own controllers need, and most others do not.
//
// # Panics
//
// No function that is given to this package can end the process by panicking, since one object could then stop every
// controller, and again after each restart. The panic is logged, and has this effect:
//
//	Plan, When, an Outside's calls, a type's own methods   the reconcile fails, and is retried
//	the function given to Only, a label selector           the change counts as one that matters
//	an Index                                               the object is left out of it
//	the function given to Observe                          it misses that change
//	a Loop's Run                                           it starts again after 5 s
//
// The guide is docs/writing-controllers.md in the repository.
package control
