// Apidiff measures how faithfully an API server answers as upstream's does.
//
//	apidiff record -kubeconfig K -profile NAME -o answers.jsonl.gz DIR...
//	apidiff check -kubeconfig K -profile NAME [-min PERCENT] [-min-sequences PERCENT]
//	    [-v] [-kind KIND] [-body] answers.jsonl.gz
//
// Record derives requests from the manifests and sequences below each DIR, and adds the reference's answers to the
// file, under the name of a profile. It asks only what the reference has not yet answered twice in the same way,
// so run it again until it reports that nothing is unconfirmed. Check asks another server the same.
// docs/conformance.md says what is sent and what is compared.
//
// Check exits with 1 if all answers score under -min (default 100), if those of the sequences score under
// -min-sequences, or if the served resources differ. Both exit with 2 on an error.
//
// Use a disposable cluster with no controllers, scheduler or nodes (they would edit the objects), an
// administrator's kubeconfig, and one run at a time. Apidiff creates and deletes objects whose namespace, or name if
// they have none, contains "apidiff", and addresses in the range for documentation. It leaves the namespaces behind.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
)

const usage = `usage: apidiff record -kubeconfig K -profile NAME -o answers.jsonl.gz DIR...
       apidiff check -kubeconfig K -profile NAME [-min PERCENT] [-min-sequences PERCENT]
           [-v] [-kind KIND] [-body] answers.jsonl.gz`

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		fail(usage)
	}
	flags := flag.NewFlagSet("apidiff "+os.Args[1], flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "the server to ask (required)")
	profile := flags.String("profile", "", "the name of the reference's version and flags (required)")
	start := func() *server {
		_ = flags.Parse(os.Args[2:]) // exits on an error
		if *kubeconfig == "" || *profile == "" || flags.NArg() == 0 {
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
		out := flags.String("o", "answers.jsonl.gz", "the file to add to")
		srv := start()
		if err := record(srv, *profile, flags.Args(), *out); err != nil {
			fail(err)
		}
	case "check":
		var opts checkOptions
		flags.Float64Var(&opts.floor, "min", 100, "exit 1 under this percentage of all answers")
		flags.Float64Var(&opts.sequenceFloor, "min-sequences", 0, "exit 1 under this percentage of the answers in sequences")
		flags.BoolVar(&opts.verbose, "v", false, "show each disagreement")
		flags.StringVar(&opts.kind, "kind", "", "run only these kinds, with commas between, and show each disagreement")
		flags.BoolVar(&opts.body, "body", false, "show the JSON sent with each disagreement")
		srv := start()
		if flags.NArg() != 1 {
			fail(usage)
		}
		passed, err := check(srv, *profile, flags.Arg(0), opts)
		if err != nil {
			fail(err)
		}
		if !passed {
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
