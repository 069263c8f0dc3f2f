package layout

func (h Home) Volumes() string { return in(h, "volumes") }

func (h Home) Volume(name string) Volume { return Volume(in(h.Volumes(), name)) }

// Volume is the directory of one volume.
type Volume string

func (v Volume) Record() string { return in(v, "volume.json") }

// Data is the driver's directory. It moves into the machine of the workspace that has the volume.
func (v Volume) Data() string { return in(v, "data") }

// VolumeTag names the file in a volume's data that says where it belongs. Copies have none.
func VolumeTag(data string) string { return in(data, "tag.json") }
