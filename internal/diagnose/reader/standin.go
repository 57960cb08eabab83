package reader

import (
	"context"
	"net/http"

	"github.com/setpoint/setpoint/internal/api/identities"
)

// IsStandInOff reports whether the API server says that simulated Pods do not stand in for their programs.
func (c *Client) IsStandInOff(ctx context.Context) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Path("/version").URL().String(), nil)
	if err != nil {
		return false
	}
	response, err := c.typed.Client.Do(req)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	return response.Header.Get(identities.StandInHeader) == "false"
}
