package main

import (
	"fmt"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	notInAName = regexp.MustCompile(`\W`)
	// ownType matches a type of the module as flattener.qualify marks it.
	ownType = regexp.MustCompile("\x00([^\x00]*)\x00\\.(\\w+)")
)

// flatten writes a module's API as the source of one package. Between packages, apidiff compares
// types by path and name, so it would object to a moved internal type and miss a field taken from
// one. Within a package it follows unexported types by their use, and compares their contents.
// So every type that the API reaches gets an unexported name here, and the public ones an alias.
func flatten(m *module) string {
	f := &flattener{module: m.path, packages: map[string]*types.Package{}, imports: map[string]bool{}, declarations: map[string]string{}}
	for _, pkg := range m.public {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				f.export(object)
			}
		}
	}
	var source strings.Builder
	source.WriteString("// Written by apicheck -record. Do not edit.\npackage api\n\n")
	for _, path := range slices.Sorted(maps.Keys(f.imports)) {
		fmt.Fprintf(&source, "import %s %q\n", notInAName.ReplaceAllString(path, "_"), path)
	}
	for _, name := range slices.Sorted(maps.Keys(f.declarations)) {
		source.WriteString(f.declarations[name] + "\n")
	}
	return source.String()
}

type flattener struct {
	module       string
	packages     map[string]*types.Package
	imports      map[string]bool
	declarations map[string]string
}

func (f *flattener) name(object types.Object) string {
	return notInAName.ReplaceAllString(strings.TrimPrefix(object.Pkg().Path(), f.module+"/"), "_") + "_" + object.Name()
}

func (f *flattener) qualify(pkg *types.Package) string {
	if !strings.HasPrefix(pkg.Path()+"/", f.module+"/") {
		f.imports[pkg.Path()] = true
		return notInAName.ReplaceAllString(pkg.Path(), "_")
	}
	f.packages[pkg.Path()] = pkg
	return "\x00" + pkg.Path() + "\x00"
}

// spell writes a type, and declares the module's types that it names.
func (f *flattener) spell(t types.Type) string {
	return ownType.ReplaceAllStringFunc(types.TypeString(t, f.qualify), func(marked string) string {
		parts := ownType.FindStringSubmatch(marked)
		return f.declare(f.packages[parts[1]].Scope().Lookup(parts[2]))
	})
}

func (f *flattener) signature(function types.Object) string {
	// The compiler names some unnamed results itself, in a way that cannot be parsed.
	return strings.ReplaceAll(strings.TrimPrefix(f.spell(function.Type()), "func"), "#rv", "rv") + " {}"
}

// parameters writes type parameters as they are declared, and as they are passed on.
func (f *flattener) parameters(list *types.TypeParamList) (declared, passed string) {
	if list.Len() == 0 {
		return "", ""
	}
	for p := range list.TypeParams() {
		declared += p.Obj().Name() + " " + f.spell(p.Constraint()) + ","
		passed += p.Obj().Name() + ","
	}
	return "[" + declared + "]", "[" + passed + "]"
}

func (f *flattener) export(object types.Object) {
	name := f.name(object)
	name = strings.ToUpper(name[:1]) + name[1:]
	var text string
	switch object := object.(type) {
	case *types.Const:
		kind := f.spell(object.Type())
		if strings.HasPrefix(kind, "untyped ") {
			kind = ""
		}
		text = fmt.Sprintf("const %s %s = %s", name, kind, object.Val().ExactString())
	case *types.Var:
		text = "var " + name + " " + f.spell(object.Type())
	case *types.Func:
		text = "func " + name + f.signature(object)
	case *types.TypeName:
		declared, passed := f.parameters(object.Type().(generic).TypeParams())
		text = "type " + name + declared + " = " + f.declare(object) + passed
	}
	f.declarations[name] = text
}

// generic is a defined type or an alias.
type generic interface{ TypeParams() *types.TypeParamList }

// declare writes a type with its exported methods, once, and gives its name.
func (f *flattener) declare(object types.Object) string {
	name := f.name(object)
	if _, begun := f.declarations[name]; begun {
		return name
	}
	f.declarations[name] = ""
	declared, _ := f.parameters(object.Type().(generic).TypeParams())
	text := "type " + name + declared
	switch t := object.Type().(type) {
	case *types.Alias:
		text += " = " + f.spell(t.Rhs())
	case *types.Named:
		text += " " + f.contents(t.Underlying())
		for method := range t.Methods() {
			if !method.Exported() {
				continue
			}
			_, passed := f.parameters(method.Signature().RecvTypeParams())
			receiver := name + passed
			if _, pointer := method.Signature().Recv().Type().(*types.Pointer); pointer {
				receiver = "*" + receiver
			}
			text += "\nfunc (" + receiver + ") " + method.Name() + f.signature(method)
		}
	}
	f.declarations[name] = text
	return name
}

// contents writes what an importer can see of a type.
func (f *flattener) contents(t types.Type) string {
	structure, isStruct := t.(*types.Struct)
	if !isStruct {
		return f.spell(t)
	}
	text := "struct {\n"
	for field := range structure.Fields() {
		var spelled string
		if field.Exported() || field.Embedded() {
			spelled = f.spell(field.Type())
		}
		if field.Embedded() {
			text += "\t" + spelled + "\n"
		}
		// Flattening renames an embedded type of the module, so its field's name is written apart.
		if field.Exported() && (!field.Embedded() || !strings.Contains(spelled+"[", "."+field.Name()+"[")) {
			text += "\t" + field.Name() + " " + spelled + "\n"
		}
	}
	if !types.Comparable(structure) {
		text += "\t_ func()\n"
	}
	return text + "}"
}
