package config

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"gw/channels/netdial"
	"gw/gateway/typo"
)

// decode stores a parsed TOML value in target. Unlike the library's decoder it goes on after a
// fault, minds the case of keys (Deny must not replace deny), and takes a lone value as a list of one.
func (c *checker) decode(at key, value any, target reflect.Value) {
	if err := c.store(at, value, target); err != nil {
		c.fault(at, "%s: %v", at, err)
	}
}

func (c *checker) store(at key, value any, target reflect.Value) (err error) {
	switch typed := target.Addr().Interface().(type) {
	case *time.Duration:
		*typed, err = ParseDuration(fmt.Sprint(value))
		return err
	case **url.URL:
		var text string
		if err = c.store(at, value, reflect.ValueOf(&text).Elem()); text != "" {
			*typed, err = netdial.ParseProxy(text)
		}
		return err
	case encoding.TextUnmarshaler:
		if target.Kind() == reflect.Slice {
			break
		}
		if kind := reflect.TypeOf(value).Kind(); kind == reflect.Slice || kind == reflect.Map {
			return errors.New("must be one value, not a list or a table")
		}
		return typed.UnmarshalText(fmt.Append(nil, value))
	}
	switch target.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return c.store(at, value, target.Elem())
	case reflect.Struct, reflect.Map:
		return c.storeTable(at, value, target)
	case reflect.Slice:
		items, ok := value.([]any)
		if !ok {
			items = []any{value}
		}
		target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
		for i, item := range items {
			c.decode(at.item(i), item, target.Index(i))
		}
	case reflect.String:
		text, ok := value.(string)
		if !ok {
			return errors.New("must be text in quotes")
		}
		target.SetString(text)
	case reflect.Bool:
		flag, ok := value.(bool)
		if !ok {
			return errors.New("must be true or false, without quotes")
		}
		target.SetBool(flag)
	default:
		number, ok := value.(int64)
		if !ok || number < 1 {
			return errors.New("must be a whole number above 0, without quotes")
		}
		target.Set(reflect.ValueOf(number).Convert(target.Type()))
	}
	return nil
}

func (c *checker) storeTable(at key, value any, target reflect.Value) error {
	table, ok := value.(map[string]any)
	switch {
	case !ok && target.Kind() == reflect.Map && at.parent() == "":
		return fmt.Errorf("must be tables, each headed [%s.NAME]", at)
	case !ok:
		return fmt.Errorf("must be a table, headed [%s] in single brackets", at)
	case target.Kind() == reflect.Map:
		target.Set(reflect.MakeMap(target.Type()))
		for name, member := range table {
			if _, isTable := member.(map[string]any); !isTable && fieldsOf(target.Type().Elem())[name] != nil {
				c.fault(at.child(name), "%s must be in a table with a name, headed [%s.NAME]", name, at)
				continue
			}
			element := reflect.New(target.Type().Elem()).Elem()
			c.decode(at.child(name), member, element)
			target.SetMapIndex(reflect.ValueOf(name), element)
		}
		return nil
	}
	fields := map[string]reflect.Value{}
	for name, index := range fieldsOf(target.Type()) {
		fields[name] = target.FieldByIndex(index)
	}
	if at == "" {
		maps.Copy(fields, c.tables)
	}
	for name, member := range table {
		if field, known := fields[name]; known {
			c.decode(at.child(name), member, field)
		} else {
			c.fault(at.child(name), "unknown key %s; %s", at.child(name), keyHint(at, name, member, slices.Sorted(maps.Keys(fields))))
		}
	}
	return nil
}

// fieldsOf maps a struct's TOML keys to its fields.
func fieldsOf(table reflect.Type) map[string][]int {
	if table.Kind() == reflect.Pointer {
		table = table.Elem()
	}
	fields := map[string][]int{}
	if table.Kind() != reflect.Struct {
		return fields
	}
	for _, field := range reflect.VisibleFields(table) {
		if name := field.Tag.Get("toml"); name != "" && name != "-" {
			fields[name] = field.Index
		}
	}
	return fields
}

func keyHint(table key, name string, value any, known []string) string {
	_, isTable := value.(map[string]any)
	holdsCredential := slices.Contains([]string{"token", "password", "key", "api_key", "private_key", "value"}, name)
	switch near := typo.Nearest(name, known); {
	case holdsCredential:
		return `this file holds no credentials: write secret = "NAME", and store the value with ` + "`gw secrets set NAME`"
	case near != "":
		return "did you mean " + near + "?"
	case table != "" && !isTable && fieldsOf(reflect.TypeFor[Config]())[name] != nil:
		return "it is a setting of the whole gateway, so move it above the first [table]"
	case table != "" && isTable:
		return fmt.Sprintf(`if the dot is part of a name, put the name in quotes: [%s."a.b"]`, table.parent())
	}
	return "the keys here are " + strings.Join(known, ", ")
}
