package sandbox

// Plan describes a sandbox. It travels to the keeper by gob.
type Plan struct {
	Paths Paths
	// Usual is what is hidden unless Paths.Expose says otherwise.
	Usual usual
	// Mounts are applied in order, over the rest of the view.
	Mounts []Mount
	// Files are laid over the view last.
	Files []File
}

// Mount shows a file or folder of the host at a path in the view. Neither path's last element is followed
// if it is a link.
type Mount struct {
	Source, Target string
	Writable       bool
}

// File is content that the command reads at a path, whatever the host has there.
type File struct {
	Path    string
	Content []byte
}

// NewPlan plans a sandbox for this process's user.
func NewPlan(paths Paths) *Plan { return &Plan{Paths: paths.expanded(), Usual: usualPaths()} }

// HiddenSockets returns the variables that name a socket which the plan hides.
func (p *Plan) HiddenSockets() (names []string) {
	sockets := socketVariables()
	if len(sockets) == 0 {
		return nil
	}
	v, err := planView(p.Paths, p.Usual)
	if err != nil {
		return nil // Enter reports it.
	}
	for name, socket := range sockets {
		if v.hides(resolve(socketPath(socket))) {
			names = append(names, name)
		}
	}
	return names
}
