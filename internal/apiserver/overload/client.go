package overload

import (
	"context"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// A client is whom a request is charged to.
type client struct {
	name string
	// group holds the users that are cheap to multiply: it is a service account's namespace, or the group of nodes.
	group string
	// level gives a user a share for each priority level, so that a flood at one does not hold up another.
	level string
	// admin is set for an administrator, and for whoever a FlowSchema exempts.
	admin bool
}

// impersonatorKey is the context key of the user who sent a request in another's name.
type impersonatorKey struct{}

// WithImpersonator remembers who really sent a request. It must come before the filter that replaces the user with the
// impersonated one.
func WithImpersonator(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get(authenticationv1.ImpersonateUserHeader) != "" {
			sender, _ := request.UserFrom(req.Context())
			req = req.WithContext(context.WithValue(req.Context(), impersonatorKey{}, sender))
		}
		next.ServeHTTP(w, req)
	})
}

// chargedUser charges an impersonated request to its sender, who could otherwise make up a user for each, or use up
// another's share. An administrator who impersonates is treated just as that user would be.
func chargedUser(ctx context.Context) user.Info {
	requester, _ := request.UserFrom(ctx)
	if sender, found := ctx.Value(impersonatorKey{}).(user.Info); found && !isAdministrator(sender) {
		return sender
	}
	return requester
}

func clientOf(requester user.Info) client {
	c := client{name: requester.GetName(), admin: isAdministrator(requester)}
	if account, found := strings.CutPrefix(c.name, serviceaccount.ServiceAccountUsernamePrefix); found {
		c.group, _, _ = strings.Cut(account, serviceaccount.ServiceAccountUsernameSeparator)
	} else if strings.HasPrefix(c.name, "system:node:") {
		c.group = user.NodesGroup
	}
	return c
}

func isAdministrator(u user.Info) bool {
	return slices.Contains(u.GetGroups(), user.SystemPrivilegedGroup)
}
