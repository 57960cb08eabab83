package main

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// sequencesOf derives the sequences of a manifest. Applies depend on its fields, so every manifest gets those.
// The others depend on the kind, and only the first manifest of each gets them.
func sequencesOf(b *subject, firstOfKind bool, subresources []string) []*sequence {
	apply := func() *step { return &step{Do: "apply", Path: "?fieldManager=only", Body: b.Manifest} }
	all := []*sequence{{"repeated applies", []*step{apply(), {Do: pause}, apply()}}, {"applies", applies(b)}}
	if !firstOfKind {
		return all
	}
	all = append(all, &sequence{"patches", patches(b)}, &sequence{"updates", replacements(b)},
		&sequence{"deletes", deletes(b)}, &sequence{"lists", lists(b)}, &sequence{"watches", watches(b)})
	// What the server's own finalizer writes to a definition depends on whether a second ends meanwhile.
	if b.kind() != "CustomResourceDefinition" {
		all = append(all, &sequence{"finalizers", finalizers()})
	}
	if slices.Contains(subresources, "status") && reconciled[b.kind()] == "" {
		all = append(all, &sequence{"status", statuses(b)})
	}
	if slices.Contains(subresources, "scale") {
		all = append(all, &sequence{"scale", scales(b)})
	}
	return all
}

// changeOf returns an edit of one value outside the metadata and the status. It prefers a number, as most can change.
func changeOf(manifest object) (change edit) {
	var isNumber bool
	walk(manifest, nil, func(path []string, value any) {
		if isNumber || isEnvelope(path) || path[0] == "metadata" || path[0] == "status" {
			return
		}
		_, isText := value.(string)
		_, isNumber = value.(float64)
		if isNumber || isText && change.Op == "" {
			change = edit{"set", path, another(value)}
		}
	})
	return change
}

// stub returns an object with the subject's type and name, and the given fields.
func stub(b *subject, metadata, fields object) object {
	obj := merged(object{"apiVersion": b.Manifest["apiVersion"], "kind": b.kind()}, fields)
	obj["metadata"] = merged(object{"name": b.name()}, metadata)
	return obj
}

func withLabel(manifest object, key, value string) object {
	return edit{"set", []string{"metadata", "labels", key}, value}.apply(manifest)
}

func labelled(key string, value any) object {
	return object{"metadata": object{"labels": object{key: value}}}
}

// content is all of a manifest but its type and metadata.
func content(manifest object) object {
	fields := merged(manifest)
	delete(fields, "apiVersion")
	delete(fields, "kind")
	delete(fields, "metadata")
	return fields
}

func applies(b *subject) []*step {
	apply := func(query string, body object) *step {
		return &step{Do: "apply", Path: "?fieldManager=" + query, Body: body}
	}
	changed, bare := changeOf(b.Manifest).apply(b.Manifest), stub(b, nil, nil)
	return []*step{
		apply("first", b.Manifest),
		apply("second", stub(b, object{"labels": object{"owner": "second"}}, nil)),
		{Do: pause},
		apply("first", b.Manifest),
		apply("first", withLabel(b.Manifest, "owner", "first")),
		apply("first&force=true", withLabel(b.Manifest, "owner", "first")),
		apply("second", changed),
		apply("second&force=true", changed),
		apply("first", bare),
		{Do: "update", Body: b.Manifest},
		apply("second", bare),
	}
}

func patches(b *subject) []*step {
	change := changeOf(b.Manifest)
	operation := func(op, path string, value any) []any { return []any{object{"op": op, "path": path, "value": value}} }
	withMetadata := func(key string, value any) object { return object{"metadata": object{key: value}} }
	return []*step{
		{Do: "merge", Body: labelled("a", "absent")},
		{Do: "create", Path: "?fieldManager=creator"},
		{Do: pause},
		{Do: "merge", Body: object{}},
		{Do: "merge", Path: "?fieldManager=merger", Body: labelled("a", "merged")},
		{Do: "merge", Path: "?fieldManager=repeater", Body: labelled("a", "merged")},
		{Do: "strategic", Path: "?fieldManager=strategist", Body: labelled("b", "strategic")},
		{Do: "strategic", Body: withMetadata("labels", object{"$patch": "delete"})},
		{Do: "json", Body: operation("add", "/metadata/annotations", object{"example.com/note": "added"})},
		{Do: "json", Body: operation("test", "/metadata/annotations/example.com~1note", "another")},
		{Do: "json", Body: operation("remove", "/metadata/missing", nil)},
		{Do: "json", Body: object{"op": "add"}},
		{Do: "json", Path: "?fieldManager=editor", Body: operation("replace", "/"+strings.Join(change.Path, "/"), change.Value)},
		{Do: "merge", Body: content(b.Manifest)},
		{Do: "strategic", Body: content(change.apply(b.Manifest))},
		{Do: "merge", Path: "?dryRun=All", Body: labelled("a", "dry")},
		{Do: "merge", Body: labelled("a", "Bad Value!")},
		{Do: "merge", Body: withMetadata("name", "another")},
		{Do: "merge", Body: withMetadata("uid", "11111111-2222-4333-8444-555555555555")},
		{Do: "merge", Body: withMetadata("resourceVersion", "$FIRST")},
		{Do: "merge", Body: object{"metadata": object{"generation": 7.0, "creationTimestamp": "2020-01-01T00:00:00Z"}}},
		{Do: "merge", Body: object{"unknownField": true}},
		{Do: "merge", Path: "?fieldValidation=Strict", Body: object{"unknownField": true}},
		{Do: "merge", Path: "?force=true", Body: object{}},
		{Do: "apply", Body: stub(b, nil, nil)},
		{Do: "apply", Path: "?fieldManager=applier&dryRun=All", Body: change.apply(b.Manifest)},
		{Do: "merge", Body: withMetadata("managedFields", []any{object{}})},
		{Do: "apply", Path: "?fieldManager=applier", Body: stub(b, object{"labels": object{"a": "applied"}}, nil)},
	}
}

func replacements(b *subject) []*step {
	return []*step{
		{Do: "update", Body: b.Manifest},
		{Do: "create", Path: "?dryRun=All"},
		{Do: "create"},
		{Do: "create"},
		{Do: pause},
		{Do: "update"},
		{Do: "update", Path: "?fieldManager=editor", Set: object{"metadata.labels.a": "set"}},
		{Do: "update", Set: object{"metadata.labels.a": "stale", "metadata.resourceVersion": "$FIRST"}},
		{Do: "update", Set: object{"metadata.labels.a": "unconditional", "metadata.resourceVersion": ""}},
		{Do: "update", Set: object{"metadata.uid": "11111111-2222-4333-8444-555555555555"}},
		{Do: "update", Set: object{"metadata.name": "another"}},
		{Do: "update", Set: object{"metadata.deletionTimestamp": "2020-01-01T00:00:00Z"}},
		{Do: "update", Path: "?dryRun=All", Set: object{"metadata.finalizers": []any{"plain"}}},
		{Do: "update", Path: "?dryRun=All", Set: object{"metadata.ownerReferences": []any{object{"name": "owner"}}}},
		{Do: "get", Path: "?resourceVersion=$VERSION", As: "PartialObjectMetadata"},
	}
}

func deletes(b *subject) []*step {
	steps := []*step{
		{Do: "delete"},
		{Do: "create"},
		{Do: "merge", Body: labelled("a", "set")},
		{Do: "delete", Path: "?dryRun=All"},
		{Do: "delete", Body: object{"preconditions": object{"uid": "11111111-2222-4333-8444-555555555555"}}},
		{Do: "delete", Body: object{"preconditions": object{"resourceVersion": "$FIRST"}}},
		{Do: "delete", Body: object{"propagationPolicy": "Sideways"}},
		{Do: "delete", Body: object{"propagationPolicy": "Orphan", "orphanDependents": true}},
	}
	for _, options := range []object{
		{"orphanDependents": true}, {"orphanDependents": false}, {"propagationPolicy": "Background"},
		{"gracePeriodSeconds": 5.0},
	} {
		steps = append(steps, &step{Do: "delete", Body: merged(options, object{"dryRun": []any{"All"}})})
	}
	if b.kind() == "CustomResourceDefinition" { // whose own finalizer races with further requests
		return append(steps, &step{Do: "delete"})
	}
	return append(steps,
		&step{Do: "delete", Path: "?propagationPolicy=Foreground"},
		&step{Do: "delete", Path: "?propagationPolicy=Orphan"},
		&step{Do: "delete"},
		&step{Do: "delete", Body: object{
			"propagationPolicy": "Background", "preconditions": object{"uid": "$UID", "resourceVersion": "$VERSION"},
		}})
}

func finalizers() []*step {
	set := func(names ...any) *step {
		return &step{Do: "merge", Body: object{"metadata": object{"finalizers": append([]any{}, names...)}}}
	}
	return []*step{
		{Do: "create"},
		set("example.com/first"),
		{Do: "delete"},
		{Do: pause},
		{Do: "delete"},
		{Do: "create"},
		set("example.com/first", "example.com/late"),
		{Do: "merge", Body: object{"metadata": object{"deletionTimestamp": nil, "labels": object{"a": "late"}}}},
		set(),
	}
}

// siblings returns the creates of the subject and two copies, and a selector for just these.
func siblings(b *subject) (creates []*step, selector string) {
	set, name := strings.ReplaceAll(text(b.Manifest, "apiVersion"), "/", "-"), b.name()
	for i := range 3 {
		sibling := edit{"set", []string{"metadata", "name"}, name}.apply(b.Manifest)
		creates = append(creates, &step{Do: "create", Body: withLabel(withLabel(sibling, "set", set), "rank", fmt.Sprint(i))})
		name = another(name).(string)
	}
	return creates, "?labelSelector=set%3D" + set
}

// selectable lists the fields that one kind or another can be selected by. Each is tried on the kinds that have it.
var selectable = strings.Fields(`involvedObject.kind involvedObject.name involvedObject.fieldPath reason type
	regarding.kind regarding.name reportingController spec.nodeName spec.restartPolicy spec.unschedulable spec.type
	spec.signerName spec.driver spec.pool.name spec.replicas spec.color status.phase status.replicas`)

func lists(b *subject) []*step {
	steps, all := siblings(b)
	steps = append(steps, &step{Do: "merge", Body: labelled("a", "set")})
	queries := []string{
		"", ",rank%20in%20(0,2)", ",!a", ",rank%3E0", ",rank%20in", "&limit=2", "&limit=2&continue=$CONTINUE",
		"&continue=$CONTINUE&resourceVersion=$VERSION", "&continue=nonsense",
		"&resourceVersion=$VERSION&resourceVersionMatch=NotOlderThan", // after which upstream's cache is current
		"&resourceVersion=0", "&resourceVersion=0&limit=1", "&resourceVersion=0&resourceVersionMatch=NotOlderThan&limit=1",
		"&resourceVersion=$VERSION&resourceVersionMatch=NotOlderThan&limit=1",
		"&resourceVersion=$FIRST", "&resourceVersion=$FIRST&limit=2", "&resourceVersion=$FIRST&resourceVersionMatch=Exact",
		"&resourceVersion=0&resourceVersionMatch=Exact", "&resourceVersionMatch=NotOlderThan", "&sendInitialEvents=true",
		"&fieldSelector=metadata.name%3D" + b.name(), "&fieldSelector=metadata.name!%3D" + b.name(),
		"&fieldSelector=metadata.namespace%3D" + b.Namespace, "&fieldSelector=unknown%3D1",
	}
	for _, field := range selectable {
		if value := get(b.Manifest, strings.Split(field, ".")...); value != nil {
			queries = append(queries, "&fieldSelector="+url.QueryEscape(fmt.Sprint(field, "=", value)))
		}
	}
	for _, query := range queries {
		steps = append(steps, &step{Do: "list", Path: all + query})
	}
	return append(steps,
		&step{Do: "list", Path: strings.Replace(b.Collection, "/namespaces/"+b.Namespace+"/", "/", 1) + all},
		&step{Do: "list", Path: all + "&limit=1", As: "PartialObjectMetadataList"},
		&step{Do: "list", Path: all, As: "Table"},
		&step{Do: "deletecollection", Path: all + "&dryRun=All"},
		&step{Do: "deletecollection", Path: all + ",rank%3D0"},
		&step{Do: "list", Path: all})
}

// watches reads past changes, so that what a watch delivers does not depend on when it starts.
func watches(b *subject) []*step {
	creates, all := siblings(b)
	name := b.name()
	named := "?fieldSelector=metadata.name%3D" + name
	initial := "&sendInitialEvents=true&allowWatchBookmarks=true"
	return []*step{
		creates[0],
		{Do: "merge", Body: labelled("a", "in")},
		{Do: "merge", Body: labelled("a", "in")},
		creates[1],
		{Do: "merge", Body: labelled("a", "out")},
		{Do: "watch", Path: all + ",a%3Din&resourceVersion=$FIRST", Until: "DELETED " + name},
		{Do: "watch", Path: named, Until: "ADDED " + name},
		{Do: "watch", Path: named + "&resourceVersion=0", Until: "ADDED " + name},
		{Do: "watch", Path: named + initial + "&resourceVersionMatch=NotOlderThan", Until: "BOOKMARK"},
		{Do: "watch", Path: named + initial, Until: "BOOKMARK"},
		{Do: "watch", Path: named + "&resourceVersion=$FIRST&resourceVersionMatch=Exact", Until: "ERROR"},
		{Do: "delete", Path: "?propagationPolicy=Background"},
		{Do: "merge", Body: object{"metadata": object{"finalizers": nil}}},
		{Do: "watch", Path: all + "&resourceVersion=$FIRST", Until: lastEventOf(b)},
		{Do: "watch", Path: named + "&resourceVersion=$FIRST", Until: lastEventOf(b), As: "PartialObjectMetadata"},
	}
}

// lastEventOf names the event that a delete leads to. A Namespace stays, as no controller finalizes it.
func lastEventOf(b *subject) string {
	if b.kind() == "Namespace" {
		return "MODIFIED " + b.name()
	}
	return "DELETED " + b.name()
}

func statuses(b *subject) []*step {
	status := object{"status": merged(asObject(b.Manifest["status"]))}
	owner := object{"apiVersion": "v1", "kind": "Node", "name": "owner", "uid": "11111111-2222-4333-8444-555555555555"}
	return []*step{
		{Do: "merge", Path: "/status", Body: status},
		{Do: "apply", Path: "/status?fieldManager=reporter", Body: stub(b, nil, status)},
		{Do: "create"},
		{Do: "get", Path: "/status"},
		{Do: "merge", Body: status},
		{Do: "apply", Path: "/status?fieldManager=reporter", Body: stub(b, nil, status)},
		{Do: pause},
		{Do: "apply", Path: "/status?fieldManager=reporter", Body: stub(b, nil, status)},
		{Do: "update", Path: "/status"},
		{Do: "merge", Path: "/status", Body: content(changeOf(b.Manifest).apply(b.Manifest))},
		{Do: "merge", Path: "/status?dryRun=All", Body: labelled("a", "status")},
		{Do: "merge", Path: "/status?dryRun=All", Body: object{"metadata": object{"annotations": object{"a": "status"}}}},
		{Do: "merge", Path: "/status?dryRun=All", Body: object{"metadata": object{"finalizers": []any{"example.com/a"}}}},
		{Do: "merge", Path: "/status?dryRun=All", Body: object{"metadata": object{"ownerReferences": []any{owner}}}},
		{Do: "apply", Path: "/status?fieldManager=whole&dryRun=All", Body: withLabel(b.Manifest, "a", "status")},
		{Do: "apply", Path: "/status?fieldManager=reporter", Body: stub(b, nil, nil)},
		{Do: "update", Path: "/status", Set: object{"status": nil}},
		{Do: "delete", Path: "/status"},
	}
}

func scales(b *subject) []*step {
	scale := func(replicas float64, version string) object {
		return object{
			"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": object{"replicas": replicas},
			"metadata": object{"name": b.name(), "resourceVersion": version},
		}
	}
	return []*step{
		{Do: "get", Path: "/scale"},
		{Do: "apply", Path: "?fieldManager=author", Body: b.Manifest},
		{Do: "get", Path: "/scale"},
		{Do: "get", Path: "/scale", As: "Table"},
		{Do: "apply", Path: "/scale?fieldManager=scaler", Body: scale(5, "")},
		{Do: "apply", Path: "/scale?fieldManager=scaler&force=true", Body: scale(5, "")},
		{Do: pause},
		{Do: "apply", Path: "/scale?fieldManager=scaler", Body: scale(5, "")},
		{Do: "apply", Path: "?fieldManager=author", Body: b.Manifest},
		{Do: "update", Path: "/scale", Body: scale(6, "$VERSION")},
		{Do: "update", Path: "/scale", Body: scale(6, "")},
		{Do: "update", Path: "/scale", Body: scale(7, "$FIRST")},
		{Do: "update", Path: "/scale", Body: scale(-1, "")},
		{Do: "update", Path: "/scale?dryRun=All", Body: scale(8, "")},
		{Do: "merge", Path: "/scale", Body: object{"spec": object{"replicas": 0.0}}},
		{Do: "strategic", Path: "/scale", Body: object{"spec": object{"replicas": 2.0}, "status": object{"replicas": 9.0}}},
		{Do: "json", Path: "/scale", Body: []any{object{"op": "add", "path": "/spec/replicas", "value": 3.0}}},
		{Do: "merge", Path: "/scale", Body: labelled("a", "scale")},
	}
}

// withVariations puts before each step that asks for it the dry runs that drop or spoil one field of its body.
func withVariations(steps []*step) (all []*step) {
	for _, t := range steps {
		if t.Vary {
			for _, change := range spoil(asObject(t.Body)) {
				all = append(all, &step{Do: t.Do, Path: t.Path, Body: t.Body, Variation: change})
			}
		}
		all = append(all, t)
	}
	return all
}
