// Package e2e tests the setpoint binary from the outside, as its users meet it.
//
// The scenarios in testdata are testscripts, with the extra commands of script_test.go. Their
// "kubectl" is "setpoint kubectl", or the program that SETPOINT_E2E_KUBECTL names by its absolute path.
//
// The tests named TestNode… run real containers on machines made of namespaces, if SETPOINT_TEST_NODES
// names the folder with upstream's programs.
package e2e
