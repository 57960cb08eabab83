package translate

import (
	"io/fs"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAVariableFromAFile(t *testing.T) {
	const unusable = `cannot use the file env of the volume "v": `
	for file, want := range map[string]string{
		"A='1'":                                 "1",
		"\ufeff# c\r\n\r\n  A='1' # d\r\nA='2'": "1",
		"B='x\nA='\nA='$B \"#\n'":               "$B \"#\n",
		"B='1'":                                 unusable + "it has no key A",
		"B='1'\nA=secret":                       unusable + "line 2 is not of the form KEY='value'",
		"B=1\nA='1'":                            unusable + "line 1 is not of the form KEY='value'",
		"A='secret":                             unusable + "line 1 is not of the form KEY='value'",
		"A='a'b":                                unusable + "line 1 is not of the form KEY='value'",
	} {
		read := func(string, string) ([]byte, error) { return []byte(file), nil }
		got, _, err := valueFromFile(&corev1.FileKeySelector{VolumeName: "v", Path: "env", Key: "A"}, read)
		expect(t, file, got, err, want)
	}
	missing := func(string, string) ([]byte, error) { return nil, fs.ErrNotExist }
	if _, present, err := valueFromFile(&corev1.FileKeySelector{Optional: new(true)}, missing); present || err != nil {
		t.Errorf("an optional file that is missing gives %v and %v", present, err)
	}
}
