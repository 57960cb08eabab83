package admissionregistration

import (
	"slices"
	"strings"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const maxMatchConditions = 64

// baseEnvironment is costly the first time. The library keeps it from then on.
func baseEnvironment(at check.Field) *environment.EnvSet {
	quantitycel.Limit()
	return environment.MustBaseEnvSet(at.Features().Compatibility())
}

// plainCompilers has a plugincel.Compiler for each base environment.
var plainCompilers sync.Map

// plainCompiler compiles the expressions that cannot use a policy's variables.
func plainCompiler(base *environment.EnvSet) plugincel.Compiler {
	compiler, found := plainCompilers.Load(base)
	if !found {
		compiler, _ = plainCompilers.LoadOrStore(base, plugincel.NewCompiler(base))
	}
	return compiler.(plugincel.Compiler)
}

// A scope is what an expression may refer to.
type scope struct {
	compiler plugincel.Compiler
	declared plugincel.OptionalVariableDeclarations
}

func plainScope(at check.Field, hasParams bool) scope {
	return scope{
		plainCompiler(baseEnvironment(at)), plugincel.OptionalVariableDeclarations{HasParams: hasParams, HasAuthorizer: true},
	}
}

// validateVariables returns the scope in which the variables are declared. Each can use those before it.
func validateVariables(at check.Field, variables []admissionregistrationv1.Variable, hasParams bool) scope {
	s := plainScope(at, hasParams)
	if len(variables) == 0 {
		return s
	}
	compiler, err := plugincel.NewCompositedCompiler(baseEnvironment(at))
	if err != nil {
		at.Add(field.InternalError(at.Path, err))
		return s
	}
	s.compiler = compiler
	for at, variable := range check.Each(at, variables) {
		if at.Child("name").Require(!blank(variable.Name)) {
			at.Child("name").Must(isIdentifier(variable.Name), variable.Name, "must be a valid CEL identifier")
		}
		if at := at.Child("expression"); at.Require(!blank(variable.Expression)) {
			named := &validating.Variable{Name: variable.Name, Expression: variable.Expression}
			report(at, variable.Expression, compiler.CompileAndStoreVariable(named, s.declared, environment.NewExpressions).Error)
		}
	}
	return s
}

// need requires an expression that compiles, to a type that its place accepts.
func (s scope) need(at check.Field, expression plugincel.ExpressionAccessor) {
	if text := expression.GetExpression(); at.Require(!blank(text)) {
		report(at, text, s.compiler.CompileCELExpression(expression, s.declared, environment.NewExpressions).Error)
	}
}

func report(at check.Field, expression string, err *apiservercel.Error) {
	if err != nil {
		at.Invalid(expression, err.Detail)
	}
}

func validateMatchConditions(at check.Field, conditions []admissionregistrationv1.MatchCondition, hasParams bool) {
	at.MaxItems(len(conditions), maxMatchConditions)
	names := check.Unique[string]{}
	for at, condition := range check.Each(at, conditions) {
		plainScope(at, hasParams).need(at.Child("expression"), new(matchconditions.MatchCondition(condition)))
		at.Child("name").Need(condition.Name, check.QualifiedName)
		if condition.Name != "" {
			names.Add(at.Child("name"), condition.Name)
		}
	}
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

var reservedWords = strings.Fields(
	"true false null in as break const continue else for function if import let loop package namespace return var void while")

func isIdentifier(name string) bool {
	return len(content.IsCIdentifier(name)) == 0 && !slices.Contains(reservedWords, name)
}
