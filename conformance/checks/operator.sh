# Treats examples/operator as its author would: under envtest, and in a module of its own that gets Setpoint by "go get".

KUBEBUILDER_ASSETS=$(XDG_CACHE_HOME=$PWD "$SETPOINT" envtest)
export KUBEBUILDER_ASSETS

# The module comes from a local git URL, with the files as they are now. Its other modules are in Go's cache already.
module=github.com/setpoint/setpoint
git init --quiet setpoint.git --bare --initial-branch main
as_published() { git --git-dir setpoint.git --work-tree "$here/.." -c user.name=check -c user.email=check@example.com "$@"; }
as_published add --all
as_published commit --quiet --message "The files under test"
export GOPRIVATE=$module GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$PWD/setpoint.git.insteadOf GIT_CONFIG_VALUE_0=https://$module

# A module cache of its own keeps these made-up versions out of the user's.
GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
export GOPROXY GOMODCACHE=$PWD/modules GONOSUMDB='*' GOFLAGS="$(go env GOFLAGS) -modcacherw -trimpath"

cp -r "$here/../examples/operator" operator
cd operator
go mod init example.com/operator 2>/dev/null
expect "added $module" go get "$module/setpointtest/crtest@main"
expect '' go mod tidy
! grep replace go.mod || fail "go.mod has a replace directive"
! go list -deps -test ./... | grep -E '^k8s.io/(kubectl|kubernetes|cri-)' || fail "a test that imports setpointtest compiles these"
expect '^(.*--- PASS: TestUnderEnvtest.*--- PASS: TestTheTokenIsRotatedDaily).*ok' go test -v ./...
echo "a module outside the clone passed its tests, under envtest and in virtual time"
