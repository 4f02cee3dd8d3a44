package clickhouse

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
)

var errMissing = errors.New("does not exist, or the user has no grant for it")

// meaning is what a reply says to the engine, and to outfall check.
type meaning struct {
	class policy.Class
	cause connectors.Cause
}

var (
	missing  = meaning{policy.Blocked, connectors.CauseMissing}
	denied   = meaning{policy.Blocked, connectors.CauseCredentials}
	broken   = meaning{policy.Blocked, connectors.CauseOther}
	refused  = meaning{policy.Refused, connectors.CauseOther}
	tooLarge = meaning{policy.TooLarge, connectors.CauseOther}
)

// exceptions is by the server's error code. Any other may pass, as too many
// parts, too little memory and a lost Keeper do.
var exceptions = map[int32]meaning{
	60:  missing, // UNKNOWN_TABLE
	81:  missing, // UNKNOWN_DATABASE
	164: denied,  // READONLY
	192: denied,  // UNKNOWN_USER
	193: denied,  // WRONG_PASSWORD
	194: denied,  // REQUIRED_PASSWORD
	195: denied,  // IP_ADDRESS_NOT_ALLOWED
	291: denied,  // DATABASE_ACCESS_DENIED
	392: denied,  // QUERY_IS_PROHIBITED
	452: denied,  // SETTING_CONSTRAINT_VIOLATION
	497: denied,  // ACCESS_DENIED
	516: denied,  // AUTHENTICATION_FAILED
	48:  broken,  // NOT_IMPLEMENTED: the table takes no inserts

	// A row fails a constraint, or an expression that the table computes from it.
	6:   refused, // CANNOT_PARSE_TEXT
	25:  refused, // CANNOT_PARSE_ESCAPE_SEQUENCE
	26:  refused, // CANNOT_PARSE_QUOTED_STRING
	27:  refused, // CANNOT_PARSE_INPUT_ASSERTION_FAILED
	32:  refused, // ATTEMPT_TO_READ_AFTER_EOF
	38:  refused, // CANNOT_PARSE_DATE
	41:  refused, // CANNOT_PARSE_DATETIME
	69:  refused, // ARGUMENT_OUT_OF_BOUND
	70:  refused, // CANNOT_CONVERT_TYPE
	72:  refused, // CANNOT_PARSE_NUMBER
	117: refused, // INCORRECT_DATA
	128: refused, // TOO_LARGE_ARRAY_SIZE
	130: refused, // CANNOT_READ_ARRAY_FROM_TEXT
	131: refused, // TOO_LARGE_STRING_SIZE
	153: refused, // ILLEGAL_DIVISION
	190: refused, // SIZES_OF_ARRAYS_DONT_MATCH
	321: refused, // VALUE_IS_OUT_OF_RANGE_OF_DATA_TYPE
	349: refused, // CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN
	376: refused, // CANNOT_PARSE_UUID
	395: refused, // FUNCTION_THROW_IF_VALUE_IS_NON_ZERO
	407: refused, // DECIMAL_OVERFLOW
	441: refused, // CANNOT_PARSE_DOMAIN_VALUE_FROM_STRING: an IP address, on older servers
	467: refused, // CANNOT_PARSE_BOOL
	469: refused, // VIOLATED_CONSTRAINT
	675: refused, // CANNOT_PARSE_IPV4
	676: refused, // CANNOT_PARSE_IPV6
	691: refused, // UNKNOWN_ELEMENT_OF_ENUM
}

// statuses is for a reply with no exception, which comes from a proxy.
var statuses = map[int]meaning{
	http.StatusUnauthorized: denied, http.StatusForbidden: denied, http.StatusProxyAuthRequired: denied,
	http.StatusNotFound: missing, http.StatusMethodNotAllowed: missing, http.StatusRequestEntityTooLarge: tooLarge,
}

func meaningOf(err error) meaning {
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		m := exceptions[exception.Code]
		if strings.Contains(exception.Message, "Too many partitions for single INSERT") {
			m = tooLarge
		}
		if (m == refused || m == tooLarge) && strings.Contains(exception.Message, "while pushing to view") {
			return broken // the table may have the rows, and halves would repeat them
		}
		return m
	}
	if reply, ok := errors.AsType[*clickhouse.HTTPError](err); ok {
		return statuses[reply.StatusCode]
	}
	if errors.Is(err, errMissing) || errors.Is(err, errRedirect) {
		return missing
	}
	return meaning{}
}

// classify gives an error of the client its class, and words it briefly. Only
// an insert can be refused.
func (s *session) classify(err error, inserting bool) error {
	class, text := meaningOf(err).class, err.Error()
	if !inserting && class != policy.Blocked {
		class = policy.Passing
	}
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		text = fmt.Sprintf("error %d: %s", exception.Code, exception.Message)
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		text = request.Err.Error() // the URL holds the whole query
	}
	return policy.Fail(class, connectors.Reword(err, s.config.address()+": "+s.excerpt(text)))
}

func diagnose(err error) connectors.Finding {
	if cause := meaningOf(err).cause; cause != "" {
		return connectors.Fail(cause, err.Error())
	}
	return connectors.Diagnose(err)
}
