package dagwire

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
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
	if err == nil && (!utf8.Valid(text.Bytes()) || wasAltered(text.Bytes(), value)) {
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

// wasAltered says whether encoding/json has put U+FFFD in the place of bytes that are not UTF-8.
func wasAltered(text []byte, value any) bool {
	suspect := bytes.Contains(text, []byte(`\ufffd`)) || bytes.ContainsRune(text, utf8.RuneError)
	return suspect && hasInvalidText(reflect.ValueOf(value))
}

func writesItself(kind reflect.Type) bool {
	pointer := reflect.PointerTo(kind)
	return pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// hasInvalidText follows only what encoding/json has followed, which therefore has no cycle.
func hasInvalidText(value reflect.Value) bool {
	if !value.IsValid() || writesItself(value.Type()) {
		return false
	}
	found := false
	switch value.Kind() {
	case reflect.String:
		found = !utf8.ValidString(value.String())
	case reflect.Pointer, reflect.Interface:
		found = hasInvalidText(value.Elem())
	case reflect.Slice, reflect.Array:
		for at := 0; at < value.Len() && !found; at++ {
			found = hasInvalidText(value.Index(at))
		}
	case reflect.Map:
		for entry := value.MapRange(); !found && entry.Next(); {
			found = hasInvalidText(entry.Key()) || hasInvalidText(entry.Value())
		}
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(value.Type()) {
			if field.IsExported() && !field.Anonymous && field.Tag.Get("json") != "-" {
				member, _ := value.FieldByIndexErr(field.Index)
				found = found || hasInvalidText(member)
			}
		}
	}
	return found
}
