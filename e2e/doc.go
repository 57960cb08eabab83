// Package e2e tests the setpoint binary from the outside, as its users meet it.
//
// The scenarios in testdata are testscripts, with the extra commands of script_test.go. Their
// "kubectl" is "setpoint kubectl", or the program that SETPOINT_E2E_KUBECTL names by its absolute path.
package e2e
