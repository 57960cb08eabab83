package admission

import "context"

func alwaysAdmit(*Env) plugin { return plugin{} }

func alwaysDeny(*Env) plugin {
	return plugin{mutate: func(_ context.Context, r request) error {
		return r.forbid("admission control is denying all modifications")
	}}
}
