package dagwire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// JSON is a value as JSON text, which keeps integers of any size exact. Empty text is null.
type JSON string

// Decode is json.Unmarshal, except that a number bound for an interface becomes a json.Number
// instead of being rounded to a float64.
func (j JSON) Decode(into any) error {
	text, _ := j.MarshalJSON()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// MarshalJSON gives the text as it is, so that one value can be part of another.
func (j JSON) MarshalJSON() ([]byte, error) {
	if j == "" {
		return []byte("null"), nil
	}
	return []byte(j), nil
}

// UnmarshalJSON keeps the text as it is.
func (j *JSON) UnmarshalJSON(text []byte) error {
	*j = JSON(text)
	return nil
}

// encode gives no text for nil, which is how the API says that a value is absent.
func encode(what string, value any) ([]byte, error) {
	if value == nil {
		return nil, nil
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	if err == nil && !utf8.Valid(text.Bytes()) {
		err = errors.New("it is not valid UTF-8")
	}
	if err != nil {
		return nil, fmt.Errorf("the %s cannot be written as JSON: %w", what, err)
	}
	if trimmed := text.Bytes()[:text.Len()-1]; string(trimmed) != "null" {
		return trimmed, nil
	}
	return nil, nil
}
