package dagwire

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"sync"
)

// codeVersion is a hash of the executable, so that a cache forgets what older code gave. Code that
// cannot be read may differ in the next process, and so gets a random one.
var codeVersion = sync.OnceValue(func() string {
	// Unlike the executable's path, this still leads to the running code after a new deployment.
	file, err := os.Open("/proc/self/exe")
	if err != nil {
		path, _ := os.Executable()
		file, err = os.Open(path)
	}
	if err != nil {
		return newID()
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return newID()
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
})
