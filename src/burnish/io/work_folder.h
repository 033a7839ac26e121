#pragma once

// Where an unfinished job keeps its work: OUTPUT/kStagingFolder/kWorkFolder.

namespace burnish {

inline constexpr const char* kStagingFolder = ".burnish-unfinished";
inline constexpr const char* kWorkFolder = ".work";
/// In the work folder. It holds the job's identity.
inline constexpr const char* kJobFile = "job.json";

}  // namespace burnish
