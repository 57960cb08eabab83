// Apidiff measures how faithfully an API server defaults, validates and prints the built-in kinds.
//
//	apidiff record -kubeconfig K -o answers.jsonl.gz CASES_DIR
//	apidiff check -kubeconfig K [-min PERCENT] [-v] [-kind KIND] [-body] answers.jsonl.gz
//
// Record derives cases from each manifest in CASES_DIR/*.yaml (dry-run creates with one field dropped
// or spoilt, a real create, dry-run updates of one field, a Table) and saves the reference's answers.
// Check asks another server the same. "Verdict" is accept or refuse. "All" is the HTTP status, the set
// of field paths in the causes and the whole normalised object; the wording of messages never counts.
// The last line is the score for "all". Exit status: 1 if it is under -min (default 100), 2 on an error.
// -v shows each disagreement, -kind runs one kind and shows them, -body adds the JSON that was sent.
//
// Use a disposable cluster with no controllers, scheduler or nodes (they would edit the objects), an
// administrator's kubeconfig, and one run at a time. Apidiff creates and deletes objects whose
// namespace, or name if they have none, starts with "apidiff". It leaves those namespaces behind.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
)

const usage = `usage: apidiff record -kubeconfig K -o answers.jsonl.gz CASES_DIR
       apidiff check -kubeconfig K [-min PERCENT] [-v] [-kind KIND] [-body] answers.jsonl.gz`

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		fail(usage)
	}
	flags := flag.NewFlagSet("apidiff "+os.Args[1], flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "the server to ask (required)")
	start := func() *server {
		_ = flags.Parse(os.Args[2:]) // exits on an error
		if *kubeconfig == "" || flags.NArg() != 1 {
			fail(usage)
		}
		srv, err := connect(*kubeconfig)
		if err != nil {
			fail(err)
		}
		return srv
	}
	switch os.Args[1] {
	case "record":
		out := flags.String("o", "answers.jsonl.gz", "file to write")
		srv := start()
		if err := record(srv, flags.Arg(0), *out); err != nil {
			fail(err)
		}
	case "check":
		var opts checkOptions
		floor := flags.Float64("min", 100, "exit 1 under this percentage")
		flags.BoolVar(&opts.verbose, "v", false, "show each disagreement")
		flags.StringVar(&opts.kind, "kind", "", "run only this kind, and show each disagreement")
		flags.BoolVar(&opts.body, "body", false, "show the JSON sent with each disagreement")
		srv := start()
		percent, err := check(srv, flags.Arg(0), opts)
		if err != nil {
			fail(err)
		}
		if percent < *floor {
			os.Exit(1)
		}
	default:
		fail(usage)
	}
}

func fail(why any) {
	fmt.Fprintln(os.Stderr, why)
	os.Exit(2)
}
